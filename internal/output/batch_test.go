package output

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/tuning"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

// batchOf has a sample for each letter, which is its key. Its tensor has two views: the letter, and its capital. "-" is bad.
func batchOf(t *testing.T, letters string) (*Batch, *Tensor) {
	device, err := gpuupload.Open("cpu")
	check.NoError(t, err)
	env := &Env{Pool: &Pool{Device: device}, Budget: &tuning.Budget{Memory: 8 << 20, Ceiling: 16 << 20}}
	b, tensor := NewBatch(t.Context(), env, supply.Step{Items: make([]supply.Item, len(letters))}), &Tensor{Name: "x", DType: "uint8", RowBytes: 1, Views: 2}
	check.NoError(t, b.Add(tensor))
	t.Cleanup(func() { b.ReleaseTensors(); check.NoError(t, env.Pool.Close()) })
	for row, letter := range []byte(letters) {
		b.Samples[row].Key, tensor.Row(tensor.Place(0, row))[0], tensor.Row(tensor.Place(1, row))[0] = string(letter), letter, letter-'a'+'A'
		if letter == '-' {
			b.Fail(row, errors.New("bad"))
		}
	}
	return b, tensor
}

func TestRowsAndViewsFollowTheirSamples(t *testing.T) {
	for _, c := range []struct {
		letters      string
		valid        int
		dropsPadding bool
		keys, tensor string
	}{
		{"-a-bc", 3, false, "abca?b?", "abcabABCAB"},
		{"-a-bc", 3, true, "abc", "abcABC"},
		{"ab-", 1, false, "ab?a?", "abaABA"}, // b was borrowed
		{"--", 0, false, "??", "\x00\x00\x00\x00"},
		{"--", 0, true, "", ""},
	} {
		b, tensor := batchOf(t, c.letters)
		b.Arrange(c.valid, c.dropsPadding, Fillers{}.Moved)
		check.NoError(t, b.Upload())
		keys := ""
		for _, sample := range b.Samples {
			keys += sample.Key + map[bool]string{true: "?"}[sample.Padding]
		}
		check.Equal(t, []string{keys, string(tensor.Data)}, []string{c.keys, c.tensor})
	}
}

func TestOnlyTheBatchThatIsDueMayPassTheAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		due, _ := batchOf(t, "a")
		later, _ := batchOf(t, "b")
		allowance := NewAllowance(due.Budget)
		*due.Charge, *later.Charge = Charge{Allowance: allowance}, Charge{Allowance: allowance, Number: 1}
		check.NoError(t, due.Reserve(&Worker{}, 0, 2<<20))
		reserved := make(chan error, 1)
		go func() { reserved <- later.Reserve(&Worker{}, 0, 1<<20) }()
		synctest.Wait()
		check.Equal(t, len(reserved), 0)
		check.ErrorContains(t, due.Reserve(&Worker{}, 0, 3<<20), "lower Options.BatchSize")
		due.refund()
		check.NoError(t, <-reserved)
	})
}
