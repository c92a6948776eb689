package pipeline

import (
	"sync"
	"time"

	"github.com/shardctl/shardctl/internal/stores/retry"
)

// Meters count each epoch's traffic, also where it is fetched during the epoch before.
type Meters struct {
	// Unassigned counts what was fetched for no one epoch, such as manifests. It goes to the epoch being consumed.
	Unassigned retry.Meter

	mu      sync.Mutex
	byEpoch map[int64]*retry.Meter
	begun   int
	past    Traffic // of the epochs that are no longer in byEpoch
	before  Traffic // what Unassigned held when the present epoch began
}

// Traffic is a sum of meters.
type Traffic struct {
	Bytes, Requests, Retries, CacheHits, CacheMisses int64
	Busy                                             time.Duration
}

func (t Traffic) plus(m *retry.Meter) Traffic {
	return Traffic{
		t.Bytes + m.Bytes.Load(), t.Requests + m.Requests.Load(), t.Retries + m.Retries.Load(),
		t.CacheHits + m.CacheHits.Load(), t.CacheMisses + m.CacheMisses.Load(), t.Busy + time.Duration(m.Busy.Load()),
	}
}

func (t Traffic) negated() Traffic {
	return Traffic{-t.Bytes, -t.Requests, -t.Retries, -t.CacheHits, -t.CacheMisses, -t.Busy}
}

func (m *Meters) total() Traffic {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := m.past.plus(&m.Unassigned)
	for _, meter := range m.byEpoch {
		total = total.plus(meter)
	}
	return total
}

// Of returns an epoch's own meter.
func (m *Meters) Of(epoch int64) *retry.Meter {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byEpoch == nil {
		m.byEpoch = map[int64]*retry.Meter{}
	}
	if m.byEpoch[epoch] == nil {
		m.byEpoch[epoch] = &retry.Meter{}
	}
	return m.byEpoch[epoch]
}

// Traffic is that of the epoch being consumed, so far.
func (m *Meters) Traffic(epoch int64) Traffic {
	return m.before.negated().plus(&m.Unassigned).plus(m.Of(epoch))
}

// IsFirst reports whether the consumer is still in the first epoch that it began.
func (m *Meters) IsFirst() bool { return m.begun <= 1 }

// Begin says that the consumer has come to an epoch.
func (m *Meters) Begin(epoch int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.begun++
	if m.begun > 1 {
		m.before = Traffic{}.plus(&m.Unassigned)
	}
	for other, meter := range m.byEpoch {
		if other < epoch {
			m.past = m.past.plus(meter)
			delete(m.byEpoch, other)
		}
	}
}
