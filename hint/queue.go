package hint

import (
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

const (
	maxTasks    = 1024
	maxTaskCost = 512 << 20 // of all together
	// maxIdle is how long a task may wait for a client that neither reads nor writes.
	maxIdle = 2 * time.Minute
)

// storeRequest is ascending chunks of a shard that share a request, and where a plan first needs them.
type storeRequest struct {
	shard  *dataset.Shard
	chunks []int
	at     order.Position
}

// schedule yields requests in the order of their need, given how far the client has come. It may yield none and have more.
type schedule interface {
	next(reached order.Position) (requests []storeRequest, more bool)
}

// task is the work on one client's latest message.
type task struct {
	client   string
	priority int
	plan     string   // identifies a plan apart from its position; empty for keys
	cost     int64    // the memory that the schedule takes
	schedule schedule // only the dispatcher calls it

	reached    order.Position
	firstEpoch int64
	pending    []storeRequest
	hasEnded   bool // the schedule has no more requests
	// unread are the chunks that are cached or loading, and that the client has yet to read. Too many pause the task.
	unread       map[chunkID]order.Position
	unreadBytes  int64
	began, turn  int64 // on the prefetcher's clock
	lastActivity time.Time
}

func (t *task) hasWork() bool { return len(t.pending) > 0 || !t.hasEnded }

// add puts a task in the place of its client's last one.
func (p *prefetcher) add(t *task) error {
	p.mu.Lock()
	defer p.unlockAndWake()
	count, cost := 1, t.cost
	for _, other := range p.tasks {
		if other.client != t.client {
			count, cost = count+1, cost+other.cost
		}
	}
	switch {
	case t.cost > maxTaskCost:
		return refuse(http.StatusRequestEntityTooLarge, "replaying the plan would take more than the limit of %d MiB (lower lanes or window)", maxTaskCost>>20)
	case count > maxTasks || cost > maxTaskCost:
		return refuse(http.StatusTooManyRequests, "the queue is full: it holds the hints of up to %d clients, in %d MiB", maxTasks, maxTaskCost>>20)
	}
	if old := p.tasks[t.client]; old != nil {
		p.drop(old)
	}
	t.unread, t.firstEpoch, t.began, t.lastActivity = map[chunkID]order.Position{}, t.reached.Epoch, p.tick(), time.Now()
	p.tasks[t.client], t.turn = t, t.began
	p.metrics.queued.Inc() // until the dispatcher counts
	return nil
}

// advance moves the client's task to a later position of the same plan, and reports whether it is one.
func (p *prefetcher) advance(later *task) bool {
	p.mu.Lock()
	defer p.unlockAndWake()
	t := p.tasks[later.client]
	if t == nil || t.plan != later.plan {
		return false
	}
	if r, isReplay := t.schedule.(*replay); isReplay {
		if later.reached.IsBefore(t.reached) || !r.covers(later.reached) {
			return false
		}
		// A client with its own cache never asks for some chunks. Forget those from before its previous message.
		for chunk, at := range t.unread {
			if at.IsBefore(t.reached) {
				p.forget(t, chunk)
			}
		}
		t.reached, t.hasEnded = later.reached, false
	}
	t.priority, t.lastActivity = later.priority, time.Now()
	p.metrics.queued.Inc()
	return true
}

func (p *prefetcher) drop(t *task) {
	for chunk := range t.unread {
		p.forget(t, chunk)
	}
	delete(p.tasks, t.client)
}

func (p *prefetcher) remember(t *task, chunk chunkID, at order.Position) {
	if _, known := t.unread[chunk]; !known {
		t.unreadBytes += meanChunkBytes(chunk.shard)
		p.wanted[chunk]++
		p.updateSpare(chunk)
	}
	t.unread[chunk] = at
}

// forget reports whether the chunk was one of the task's.
func (p *prefetcher) forget(t *task, chunk chunkID) bool {
	if _, known := t.unread[chunk]; !known {
		return false
	}
	delete(t.unread, chunk)
	t.unreadBytes -= meanChunkBytes(chunk.shard)
	p.wanted[chunk]--
	if p.wanted[chunk] == 0 {
		delete(p.wanted, chunk)
		p.updateSpare(chunk)
	}
	return true
}

// isHeldBack reports whether a task is as far ahead of its client as it may be.
func (p *prefetcher) isHeldBack(t *task) bool {
	limit := int64(math.MaxInt64)
	if t.plan != "" {
		limit = p.ahead
	}
	if len(t.pending) > 0 && !p.fetcher.WillCache(t.pending[0].shard) {
		limit = min(limit, p.maxResident/int64(len(p.tasks)+1)) // leaves room for a more urgent one to come
	}
	return t.unreadBytes >= max(1, limit)
}

// nextInTurn returns the task that may start a load now, or nil. It also clears away those that are over.
func (p *prefetcher) nextInTurn() (next *task) {
	queued := 0
	for _, t := range p.tasks {
		isReady := t.hasWork() && !p.isHeldBack(t)
		switch {
		case !isReady && time.Since(t.lastActivity) > maxIdle, !t.hasWork() && t.plan == "" && len(t.unread) == 0:
			p.drop(t)
			continue
		case isReady && (next == nil || t.priority > next.priority || (t.priority == next.priority && t.turn < next.turn)):
			next = t
		}
		if isReady {
			queued++
		}
	}
	if p.residentBytes-p.spareBytes >= p.maxResident { // every task is held back until a client reads
		next, queued = nil, 0
	}
	p.metrics.queued.Set(float64(queued + p.limiter.running))
	if p.waitingReads > 0 || !p.limiter.hasRoom() {
		return nil
	}
	return next
}

func (p *prefetcher) dispatch() {
	sweep := time.NewTicker(maxIdle / 8)
	defer sweep.Stop()
	for p.ctx.Err() == nil {
		if !p.takeTurn() {
			select {
			case <-p.wake:
			case <-sweep.C:
			case <-p.ctx.Done():
			}
		}
	}
}

// takeTurn reports whether there was anything to do.
func (p *prefetcher) takeTurn() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.nextInTurn()
	if t == nil {
		return false
	}
	t.turn, t.lastActivity = p.tick(), time.Now()
	if len(t.pending) == 0 {
		p.extend(t)
		return true
	}
	next := t.pending[0]
	t.pending = t.pending[1:]
	if next.at.IsBefore(t.reached) {
		return true
	}
	var isCached []bool
	p.unlocked(func() { isCached = p.findCached(next.shard, next.chunks) })
	var missing []int
	for i, n := range next.chunks {
		chunk := chunkID{next.shard, n}
		isOvertaken := next.at.Epoch == t.firstEpoch && p.lastRead(chunk) > t.began
		if p.tasks[t.client] != t || isOvertaken || (isCached[i] && t.plan == "") {
			continue
		}
		p.remember(t, chunk, next.at)
		if !isCached[i] && p.residents[chunk] == nil {
			missing = append(missing, n)
		}
	}
	p.load(next.shard, missing, true)
	return true
}

func (p *prefetcher) extend(t *task) {
	var requests []storeRequest
	reached, more := t.reached, false
	p.unlocked(func() {
		if err := routine.Recover(func() error { requests, more = t.schedule.next(reached); return nil }); err != nil {
			p.log.Warn(fmt.Sprintf("the hint of client %q is dropped: %v", t.client, err))
		}
	})
	t.pending, t.hasEnded = requests, !more && reached == t.reached
}
