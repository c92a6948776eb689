package hint

import "time"

const (
	minHintedLoads = 2
	maxHintedLoads = 64
)

// loadLimiter decides how many hinted loads run at once. Reads must share the link with them, so the number
// grows only while that does not slow each load down.
type loadLimiter struct {
	running, extra int
	best           float64 // bytes a second of one load
}

func (p *loadLimiter) hasRoom() bool { return p.running < minHintedLoads+p.extra }

func (p *loadLimiter) finish(bytes int64, took time.Duration) {
	const brief = 250 * time.Millisecond
	rate, wasFull := float64(bytes)/took.Seconds(), !p.hasRoom()
	p.running--
	if p.extra == 0 { // it is not our own loads that slow the link, so it may have changed
		p.best *= 0.9
	}
	p.best = max(p.best, rate)
	switch isSlow := took > brief && rate < p.best/1.5; {
	case !isSlow && wasFull:
		p.extra = min(p.extra+1, maxHintedLoads-minHintedLoads)
	case isSlow && bytes >= requestBytes/2: // a small load is slow for the round trip's sake
		p.extra = max(p.extra-1, 0)
	}
}
