//go:build cgo && linux

package main

import (
	"os/exec"
	"testing"

	"github.com/shardctl/shardctl/internal/command/doctor"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestDoctorAsksNVIDIAsLibrary(t *testing.T) {
	libraries := t.TempDir()
	check.NoError(t, exec.Command("cc", "-shared", "-fPIC", "-o", libraries+"/libnvidia-ml.so.1", "testdata/nvml.c").Run())
	t.Setenv("LD_LIBRARY_PATH", libraries)
	report := diagnosis(t, doctor.None, nil, photoShards(t, 8, 8), "--step-time", "100ms", "--duration", "200ms")
	check.Equal(t, report.GPUs, []doctor.GPU{{Name: "GPU 1 (Double)", Utilization: 0.75}})
}
