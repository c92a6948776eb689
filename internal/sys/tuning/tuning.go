// Package tuning decides the reader's connections, read-ahead and workers from what it has lately seen. It keeps no
// clock and does no I/O, and none of its settings changes a batch.
package tuning

import (
	"cmp"
	"errors"
	"math"
	"time"
)

// ErrTooSmall means that no setting fits the memory budget.
var ErrTooSmall = errors.New("too small")

// Settings are what is tuned. Where they are given by hand, 0 means that one is not.
type Settings struct {
	Workers, Connections int
	ReadAhead            int64
}

const (
	// FirstConnections is enough for a first batch to take one round trip.
	FirstConnections = 64
	leastConnections = 4
	// nodeConnections is what the ranks of a node may open together.
	nodeConnections = 512
	// aheadPerConnection is about one request. Reading further ahead would only lengthen the queue.
	aheadPerConnection = 2 << 20

	// LeastAhead is also where a run begins.
	LeastAhead       = 16 << 20
	mostLocalAhead   = 64 << 20
	leastRemoteAhead = 64 << 20 // it rides out a slow reply

	// maxWorkersPerCore bounds the workers that are added to cover waits for the disk.
	maxWorkersPerCore = 4

	// Period is the least time that one Window should cover.
	Period      = 200 * time.Millisecond
	trialLength = time.Second
	calmPeriod  = 10 * time.Second
)

// Window is what happened since the last one.
type Window struct {
	Elapsed time.Duration
	// Starved is how long the making of batches stood still for want of bytes.
	Starved time.Duration
	// Busy is the workers' time, summed, and Reading the part of it that they spent on the disk.
	Busy, Reading time.Duration
	// FellBehind says that the consumer found few batches ready.
	FellBehind bool
	// IsRemote says that bytes are coming from the network, and not only from a disk.
	IsRemote                        bool
	NetworkBytes, Requests, Retries int64
}

// Tuner holds the present settings.
type Tuner struct {
	Settings
	byHand                 Settings
	cores, mostConnections int

	calm     time.Duration // since the last starving
	measured Window        // the sum, while the link is the limit
	before   struct {      // the trial of more connections, unless rate is 0
		connections int
		rate        float64
	}
	// pause is the time until another trial. The first waits too, or the run's slow start would pass for its gain.
	pause, nextPause time.Duration
}

// New returns a tuner for one of the ranks of a node, which has so many cores to itself.
func New(byHand Settings, cores, ranks int) *Tuner {
	t := &Tuner{byHand: byHand, cores: cores, mostConnections: max(FirstConnections, nodeConnections/ranks), pause: 2 * trialLength, nextPause: calmPeriod}
	t.Settings = Settings{cores, FirstConnections, LeastAhead}
	t.obeyHand()
	return t
}

// IsReadAheadByHand reports whether the user set the read-ahead.
func (t *Tuner) IsReadAheadByHand() bool { return t.byHand.ReadAhead > 0 }

func (t *Tuner) obeyHand() {
	t.Workers, t.Connections = cmp.Or(t.byHand.Workers, t.Workers), cmp.Or(t.byHand.Connections, t.Connections)
	t.ReadAhead = cmp.Or(t.byHand.ReadAhead, t.ReadAhead)
}

// Observe adjusts the settings.
func (t *Tuner) Observe(w Window) {
	isStarved := w.Starved > w.Elapsed/50
	t.calm += w.Elapsed
	if isStarved {
		t.calm = 0
	}
	t.tuneWorkers(w)
	t.tuneConnections(w, isStarved && w.IsRemote && (t.ReadAhead >= t.mostRemoteAhead() || t.byHand.ReadAhead > 0))
	t.tuneReadAhead(w, isStarved)
	t.obeyHand()
}

// Hurry puts every core to work, without waiting for a window's end.
func (t *Tuner) Hurry() {
	t.Workers = max(t.Workers, t.cores)
	t.obeyHand()
}

// tuneWorkers leaves cores to a slow consumer: a burst on all of them would delay its step.
func (t *Tuner) tuneWorkers(w Window) {
	const margin = 1.5
	computing := max(1.0/maxWorkersPerCore, float64(w.Busy-w.Reading+1)/float64(w.Busy+1))
	t.Workers = int(float64(t.cores) / computing)
	if !w.FellBehind {
		t.Workers = min(t.Workers, 1+int(margin*float64(w.Busy)/float64(w.Elapsed)))
	}
}

func (t *Tuner) mostRemoteAhead() int64 {
	return max(leastRemoteAhead, int64(t.Connections)*aheadPerConnection)
}

func (t *Tuner) tuneReadAhead(w Window, isStarved bool) {
	least, most := int64(LeastAhead), int64(mostLocalAhead)
	if w.IsRemote {
		least, most = leastRemoteAhead, t.mostRemoteAhead()
	}
	switch {
	case isStarved:
		t.ReadAhead *= 2
	case t.calm > calmPeriod:
		t.ReadAhead, t.calm = t.ReadAhead*3/4, 0
	}
	t.ReadAhead = min(max(t.ReadAhead, least), most)
}

// tuneConnections tries twice as many while the link is the limit, and keeps them if the bytes then come faster. It
// backs off from a store that refuses requests.
func (t *Tuner) tuneConnections(w Window, isLinkBound bool) {
	const leastGain = 1.15
	m := &t.measured
	t.pause -= w.Elapsed
	if w.Retries > 2 && w.Retries > w.Requests/4 {
		t.Connections = max(leastConnections, t.Connections*3/4)
		t.before.rate, t.pause, *m = 0, trialLength, Window{}
		return
	}
	if !isLinkBound && t.before.rate == 0 {
		*m = Window{}
		return
	}
	m.Elapsed, m.NetworkBytes = m.Elapsed+w.Elapsed, m.NetworkBytes+w.NetworkBytes
	if m.Elapsed < trialLength {
		return
	}
	rate := math.Max(1, float64(m.NetworkBytes)/m.Elapsed.Seconds())
	*m = (Window{})
	if isLinkBound && rate < leastGain*t.before.rate {
		t.Connections, t.pause, t.nextPause = t.before.connections, t.nextPause, min(2*t.nextPause, 10*time.Minute)
	}
	t.before.rate = 0
	if isLinkBound && t.pause <= 0 && t.Connections < t.mostConnections {
		t.before.connections, t.before.rate = t.Connections, rate
		t.Connections = min(2*t.Connections, t.mostConnections)
	}
}
