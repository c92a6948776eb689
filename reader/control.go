package reader

import (
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// control is what a pipeline shows the tuner, and takes from it.
type control struct {
	readAhead              atomic.Int64
	starved, busy, reading atomic.Int64 // nanoseconds, in the present window

	// These are the consumer's.
	windowBegan time.Time
	hasObserved bool
	before      traffic
	fellBehind  bool
}

// tune runs as the consumer takes a batch, having found so many ready.
func (p *pipeline) tune(ready int) {
	r := p.reader
	old := r.tuner.Settings
	if 2*ready < r.budget.prefetch {
		p.fellBehind = true
		r.tuner.Hurry()
	}
	// The first window is the first batch, so that a far link gets its read-ahead at once.
	if elapsed := time.Since(p.windowBegan); elapsed >= tuning.Period || !p.hasObserved {
		now := r.meters.total()
		r.tuner.Observe(tuning.Window{
			Elapsed: elapsed, Starved: time.Duration(p.starved.Swap(0)), Busy: time.Duration(p.busy.Swap(0)),
			Reading: time.Duration(p.reading.Swap(0)), FellBehind: p.fellBehind, IsRemote: r.fetcher.IsRemote(),
			NetworkBytes: now.bytes - p.before.bytes, Requests: now.requests - p.before.requests, Retries: now.retries - p.before.retries,
		})
		r.trace.Count("network bytes a second", int64(float64(now.bytes-p.before.bytes)/elapsed.Seconds()))
		r.trace.Count("bytes held", r.fetcher.Held())
		p.windowBegan, p.before, p.fellBehind, p.hasObserved = time.Now(), now, false, true
	}
	if now := r.tuner.Settings; now != old {
		r.opts.Logger.Debug("tuned", "workers", now.Workers, "connections", now.Connections, "read_ahead", now.ReadAhead)
		p.apply()
	}
}

func (p *pipeline) apply() {
	r := p.reader
	p.setWorkers(r.tuner.Workers)
	r.fetcher.SetConnections(r.tuner.Connections)
	p.readAhead.Store(r.tuner.ReadAhead)
	p.signal()
	r.trace.Count("workers", int64(r.tuner.Workers))
	r.trace.Count("connections", int64(r.tuner.Connections))
	r.trace.Count("read-ahead", r.tuner.ReadAhead)
}
