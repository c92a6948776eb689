//go:build cuda

package main

import (
	"testing"

	"github.com/shardctl/shardctl/internal/command/doctor"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestCUDADoctorNamesTheTransfer(t *testing.T) {
	args := []string{photoShards(t, 64, 64), "--device", "cuda", "--batch", "8", "--step-time", "40ms", "--image", "center-crop=64,normalize"}
	diagnosis(t, doctor.None, nil, args...)

	t.Setenv("CUDA_DOUBLE_BYTES_PER_SECOND", "500000") // of the 2.5 million that the step needs
	report := diagnosis(t, doctor.Transfer, nil, args...)
	check.True(t, adviceWith(t, report, "center-crop=").Gain > 2, "%+v", report.Advice)
}
