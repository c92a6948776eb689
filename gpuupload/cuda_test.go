//go:build cuda

package gpuupload

import (
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/cudamodel"
)

// These tests run against testdata/driver.c: make test-cuda.

func TestCUDA(t *testing.T) {
	run := func(wait, recycle bool) int {
		device, err := Open("cuda")
		check.NoError(t, err)
		return wrongBatches(t, device, cudamodel.New(t), wait, recycle)
	}
	check.Equal(t, run(true, true), 0)
	check.True(t, run(false, false) == 20, "the double did not notice a missing wait")
	check.True(t, run(true, false) == 18, "the double did not notice a buffer reused early")
}

func TestCUDAErrorsSayWhatIsMissing(t *testing.T) {
	_, err := Open("cuda:1")
	check.ErrorContains(t, err, "no CUDA device 1")
	device, err := Open("cuda:0")
	check.NoError(t, err)
	_, err = device.Alloc(2 << 30)
	check.ErrorContains(t, err, "2147483648 bytes", "--batch")
	check.NoError(t, device.Close())
}
