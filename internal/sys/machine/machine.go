// Package machine tells what this process may use: its container's cores and memory, and its share among the ranks of
// its node.
package machine

import (
	"io/fs"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
)

// Limits are what all the ranks of a node may use together.
type Limits struct {
	// Cores obeys the container's quota, the affinity mask and GOMAXPROCS.
	Cores int
	// Memory is the container's limit, or else the machine's RAM, in bytes. It is 0 where neither can be read.
	Memory int64
	// Ranks is the number of ranks on the node, and LocalRank this process's place among them.
	Ranks, LocalRank int

	hostCores int
}

// Read reads the limits of this process.
func Read() Limits { return read(os.DirFS("/"), os.Getenv, runtime.GOMAXPROCS(0), runtime.NumCPU()) }

func read(root fs.FS, getenv func(string) string, cores, affinity int) Limits {
	limits := Limits{Cores: cores, Memory: memoryLimit(root), Ranks: 1, hostCores: cores}
	// Slurm's count reads like "8(x4)".
	for _, names := range [][2]string{{"LOCAL_WORLD_SIZE", "LOCAL_RANK"}, {"SLURM_STEP_TASKS_PER_NODE", "SLURM_LOCALID"}, {"OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"}} {
		if ranks := leadingNumber(getenv(names[0])); ranks > 0 {
			limits.Ranks, limits.LocalRank = int(ranks), int(leadingNumber(getenv(names[1])))
			break
		}
	}
	if hasQuota := cores < affinity; !hasQuota {
		online, _ := fs.ReadFile(root, "sys/devices/system/cpu/online")
		lists := append(groupFiles(root, "cpuset", "cpuset.cpus.effective", "cpuset.effective_cpus"), string(online))
		limits.hostCores = max(cores, cpuCount(lists[0]))
	}
	return limits
}

// CoresPerRank is one rank's fair share. A launcher that pins each rank to cores of its own has divided them already.
func (l Limits) CoresPerRank() int { return min(l.Cores, (l.hostCores+l.Ranks-1)/l.Ranks) }

// MemoryPerRank is one rank's fair share, or 0.
func (l Limits) MemoryPerRank() int64 { return l.Memory / int64(l.Ranks) }

func memoryLimit(root fs.FS) (limit int64) {
	meminfo, _ := fs.ReadFile(root, "proc/meminfo")
	_, total, _ := strings.Cut(string(meminfo), "MemTotal:")
	limit = leadingNumber(total) << 10
	for _, text := range groupFiles(root, "memory", "memory.max", "memory.limit_in_bytes") {
		if bytes := leadingNumber(text); bytes > 0 && (limit == 0 || bytes < limit) {
			limit = bytes
		}
	}
	return limit
}

// groupFiles reads a setting of this process's control group and of each above it, since any of them may limit it.
func groupFiles(root fs.FS, controller, nameInV2, nameInV1 string) (texts []string) {
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		columns := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(columns) < 3 || (columns[1] != "" && columns[1] != controller) {
			continue
		}
		name := nameInV2
		if columns[1] != "" {
			name = nameInV1
		}
		for group := path.Join("/", columns[2]); ; group = path.Dir(group) {
			if data, err := fs.ReadFile(root, path.Join("sys/fs/cgroup", columns[1], group, name)); err == nil {
				texts = append(texts, string(data))
			}
			if group == "/" {
				break
			}
		}
	}
	return texts
}

// cpuCount counts a list such as "0-7,16".
func cpuCount(list string) (count int) {
	for span := range strings.SplitSeq(list, ",") {
		first, last, _ := strings.Cut(span, "-")
		count += 1 + int(max(0, leadingNumber(last)-leadingNumber(first)))
	}
	return count
}

func leadingNumber(text string) int64 {
	text = strings.TrimSpace(text)
	number, _ := strconv.ParseInt(text[:len(text)-len(strings.TrimLeft(text, "0123456789"))], 10, 64)
	return number
}
