package machine

import (
	"os"
	"strconv"

	"github.com/shardctl/shardctl/internal/sys/setting"
)

// RankFromEnv reads torchrun's variables, or else Slurm's. Without either, the process is rank 0 of 1.
func RankFromEnv() (rank, world int, err error) {
	names := [2]string{"RANK", "WORLD_SIZE"}
	if os.Getenv(names[0]) == "" && os.Getenv(names[1]) == "" {
		if !startedBySrun() {
			return 0, 1, nil
		}
		names = [2]string{"SLURM_PROCID", "SLURM_NTASKS"}
	}
	var values [2]int
	for i, name := range names {
		if values[i], err = strconv.Atoi(os.Getenv(name)); err != nil {
			return 0, 0, setting.Errorf("%s is %q, and %s and %s must both be numbers (or pass {rank} and {world-size})", name, os.Getenv(name), names[0], names[1])
		}
	}
	return values[0], values[1], nil
}

// startedBySrun is false in a job's own script or shell. That has the variables too, but runs once, and would read one
// rank's share and take it for the whole.
func startedBySrun() bool {
	const firstSpecialStep = 0xfffffff0
	if os.Getenv("SLURM_PROCID") == "" || os.Getenv("SLURM_NTASKS") == "" {
		return false
	}
	step, err := strconv.ParseUint(os.Getenv("SLURM_STEP_ID"), 10, 32)
	return os.Getenv("SLURM_JOB_ID") == "" || (err == nil && step < firstSpecialStep)
}
