package pipeline

import (
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/sys/trace"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// load holds the times of tuning.Window, in nanoseconds, while they add up.
type load struct{ starved, busy, reading atomic.Int64 }

// observer shows the tuner what has happened in each window of time.
type observer struct {
	tuner  *tuning.Tuner
	link   Link
	meters *Meters
	load   *load
	trace  *trace.Writer

	began                   time.Time
	before                  Traffic
	hasObserved, fellBehind bool
}

// observe runs as the consumer takes a batch, and reports whether a setting has changed.
func (o *observer) observe(foundFewReady bool) bool {
	old := o.tuner.Settings
	if foundFewReady {
		o.fellBehind = true
		o.tuner.Hurry()
	}
	// The first window is the first batch, so that a far link gets its read-ahead at once.
	if elapsed := time.Since(o.began); elapsed >= tuning.Period || !o.hasObserved {
		now := o.meters.total()
		o.tuner.Observe(tuning.Window{
			Elapsed: elapsed, Starved: time.Duration(o.load.starved.Swap(0)), Busy: time.Duration(o.load.busy.Swap(0)),
			Reading: time.Duration(o.load.reading.Swap(0)), FellBehind: o.fellBehind, IsRemote: o.link.IsRemote(),
			NetworkBytes: now.Bytes - o.before.Bytes, Requests: now.Requests - o.before.Requests, Retries: now.Retries - o.before.Retries,
		})
		o.trace.Count("network bytes a second", int64(float64(now.Bytes-o.before.Bytes)/elapsed.Seconds()))
		o.trace.Count("bytes held", o.link.Held())
		o.began, o.before, o.fellBehind, o.hasObserved = time.Now(), now, false, true
	}
	return o.tuner.Settings != old
}
