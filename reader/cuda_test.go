//go:build cuda

package reader

import (
	"bytes"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/cudamodel"
	"github.com/shardctl/shardctl/writer"
)

func TestCUDABatchesReachASlowModel(t *testing.T) {
	model := cudamodel.New(t)
	source, _ := photoFiles(80).Pack(t, "", writer.Options{})
	r := open(t, source, Options{BatchSize: 4, Image: "random-resized-crop=16", Device: "cuda"})
	var want [][]byte
	for batch, err := range r.Epoch(t.Context()) {
		check.NoError(t, err)
		for _, tensor := range batch.Tensors {
			model.Read(tensor.Pointer, len(tensor.Data))
			want = append(want, bytes.Clone(tensor.Data))
		}
	}
	check.NoError(t, r.Close())
	check.Equal(t, len(want), 40)
	check.Equal(t, model.Finish(), want)
}
