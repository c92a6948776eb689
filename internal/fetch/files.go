package fetch

import (
	"syscall"

	"golang.org/x/sync/semaphore"
)

// filesBesidesClaims is what a load has open whatever its size: a connection, and a rival one or a cache entry.
const filesBesidesClaims = 2

// fileBudget keeps loads within half of the process's limit on open files. Each claim on a cache entry is an open file,
// so 64 requests of 16 chunks would pass the usual limit of 1,024.
type fileBudget struct {
	*semaphore.Weighted
	size int64
}

func newFileBudget() fileBudget {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // a failure leaves the usual one
	size := int64(min(max(limit.Cur/2, 2*filesBesidesClaims), 1<<20))
	return fileBudget{semaphore.NewWeighted(size), size}
}

// mostClaims is how many claims one load may have at once.
func (b fileBudget) mostClaims() int { return int(b.size - filesBesidesClaims) }
