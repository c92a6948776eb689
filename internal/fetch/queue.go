package fetch

import (
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sync/semaphore"

	"github.com/shardctl/shardctl/internal/sys/routine"
)

// queuedLoad is told the number of the connection that it runs on, for the trace.
type queuedLoad func(connection int)

// loadQueue runs loads in the order in which they came, up to a limit at once that may change meanwhile.
type loadQueue struct {
	mu      sync.Mutex
	waiting []queuedLoad
	limit   int
	running int
	isTaken []bool // by the number of the connection
	workers sync.WaitGroup
}

func (q *loadQueue) add(l queuedLoad) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, l)
	q.startWorkers()
}

func (q *loadQueue) setLimit(limit int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limit = limit
	q.startWorkers()
}

func (q *loadQueue) startWorkers() {
	for ; q.running < q.limit && len(q.waiting) > 0; q.running++ {
		number := slices.Index(q.isTaken, false)
		if number < 0 {
			number, q.isTaken = len(q.isTaken), append(q.isTaken, false)
		}
		q.isTaken[number] = true
		first := q.pop()
		q.workers.Go(func() {
			routine.GrowStack()
			for l := first; l != nil; l = q.next(number) {
				l(number)
			}
		})
	}
}

func (q *loadQueue) pop() (l queuedLoad) {
	l, q.waiting[0] = q.waiting[0], nil
	q.waiting = q.waiting[1:]
	return l
}

// next gives a worker its next load, or retires it.
func (q *loadQueue) next(number int) queuedLoad {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.running <= q.limit && len(q.waiting) > 0 {
		return q.pop()
	}
	q.running--
	q.isTaken[number] = false
	return nil
}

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
