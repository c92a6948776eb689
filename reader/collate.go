package reader

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// collateStream keeps a batch's draws apart from those of its first sample.
const collateStream = 0x636f6c6c

// collate gives a batch the tensors that the user's function returns.
func (out *outputs) collate(b *output.Batch) error {
	arrays, err := output.CallUser(func() (map[string]output.Array, error) { return out.opts.callCollate(b) })
	if err == nil {
		for _, each := range out.apart {
			each.StackAlike(b.Samples, arrays)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(arrays)) {
		if err == nil {
			err = b.AddWhole(name, arrays[name])
		}
	}
	if err != nil {
		return fmt.Errorf("collating step %d of epoch %d: %w", b.Start.Step, b.Start.Epoch, err)
	}
	return nil
}

func (o *Options) callCollate(b *output.Batch) (map[string]output.Array, error) {
	if o.External.Collate != nil {
		return o.External.Collate(b.Samples, seeded.New(b.Items[0].Seed, collateStream).Uint64())
	}
	public, err := o.Collate(publicSamples(b.Samples))
	arrays := make(map[string]output.Array, len(public))
	for name, array := range public {
		arrays[name] = output.Array(array)
	}
	return arrays, err
}
