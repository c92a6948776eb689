package machine

import (
	"testing"
	"testing/fstest"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestShares(t *testing.T) {
	type texts = map[string]string
	for name, c := range map[string]struct {
		files, env      texts
		cores, affinity int
		wantCores       int
		wantMemory      int64
	}{
		"bare machine": {cores: 64, affinity: 64, wantCores: 64, wantMemory: 64 << 30},
		"torchrun":     {env: texts{"LOCAL_WORLD_SIZE": "8"}, cores: 64, affinity: 64, wantCores: 8, wantMemory: 8 << 30},
		"pinned ranks": {env: texts{"SLURM_STEP_TASKS_PER_NODE": "8(x4)"}, cores: 8, affinity: 8, wantCores: 8, wantMemory: 8 << 30},
		"quota, limit on a parent group": {
			files: texts{"proc/self/cgroup": "0::/pod/job\n", "sys/fs/cgroup/pod/job/memory.max": "max\n", "sys/fs/cgroup/pod/memory.max": "2147483648\n"},
			env:   texts{"LOCAL_WORLD_SIZE": "2"}, cores: 6, affinity: 64, wantCores: 3, wantMemory: 1 << 30,
		},
		"version 1, cpuset": {
			files: texts{
				"proc/self/cgroup": "5:memory:/docker/1\n3:cpuset:/docker/1\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "1073741824\n",
				"sys/fs/cgroup/cpuset/cpuset.effective_cpus": "0-6,9\n",
			},
			env: texts{"LOCAL_WORLD_SIZE": "4"}, cores: 8, affinity: 8, wantCores: 2, wantMemory: 1 << 28,
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:  67108864 kB\n")}, "sys/devices/system/cpu/online": {Data: []byte("0-63\n")}}
			for path, text := range c.files {
				root[path] = &fstest.MapFile{Data: []byte(text)}
			}
			limits := read(root, func(name string) string { return c.env[name] }, c.cores, c.affinity)
			check.Equal(t, limits.CoresPerRank(), c.wantCores)
			check.Equal(t, limits.MemoryPerRank(), c.wantMemory)
		})
	}
}
