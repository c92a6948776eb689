//go:build !cuda

package gpuupload

import "errors"

func openCUDA(int) (Device, error) {
	return nil, errors.New("this build has no CUDA support (make cuda builds one that has)")
}
