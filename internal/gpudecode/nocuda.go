//go:build !cuda

package gpudecode

import (
	"errors"

	"github.com/shardctl/shardctl/gpuupload"
)

func openGPU(gpuupload.Device) (gpu, error) {
	return nil, errors.New("this build has no CUDA support (make cuda builds one that has)")
}
