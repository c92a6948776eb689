package stage

import (
	"fmt"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// transformStream keeps these draws apart from those of the steps and the stages.
const transformStream = 0x7472616e73

// Transform is the output that replaces all the values of each finished sample with a function's results.
type Transform func(sample *output.Sample, seed uint64) (map[string]any, error)

// Cost implements output.Output.
func (Transform) Cost(int64) output.Cost { return output.Cost{} }

// Begin implements output.Output.
func (t Transform) Begin(b *output.Batch) (output.Filler, error) {
	var floats map[string]bool
	check := func() error {
		if floats == nil { // borrowed samples must follow the batch's own
			floats = namesOfFloats(b)
		}
		widenWholeNumbers(b, floats)
		return nil
	}
	return output.Filler{Row: func(_ *output.Worker, row int) error { return t.apply(b, row) }, Check: check}, nil
}

func (t Transform) apply(b *output.Batch, row int) error {
	values, err := t(&b.Samples[row], seeded.New(b.Items[row].Seed, transformStream).Uint64())
	if err != nil {
		return fmt.Errorf("transform: %w", err)
	}
	for name := range b.Samples[row].Values {
		b.Unset(row, name)
	}
	b.SetAll(row, values)
	return nil
}

func namesOfFloats(b *output.Batch) map[string]bool {
	floats := map[string]bool{}
	for row := range b.Faults {
		for name, value := range b.Samples[row].Values {
			if _, isFloat := value.(float64); isFloat && b.Faults[row] == nil {
				floats[name] = true
			}
		}
	}
	return floats
}

// widenWholeNumbers lets 1 share a tensor with 0.5, as JSON has both under one name.
func widenWholeNumbers(b *output.Batch, floats map[string]bool) {
	for name := range floats {
		for row := range b.Faults {
			if whole, isWhole := b.Samples[row].Values[name].(int64); isWhole {
				b.Set(row, name, float64(whole), true)
			}
		}
	}
}
