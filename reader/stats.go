package reader

import (
	"maps"
	"sync"
	"time"

	"github.com/shardctl/shardctl/internal/retry"
)

// Stats describes this rank's part of one epoch. The first epoch includes Open.
type Stats struct {
	Epoch int
	// Samples leaves out padding, which Skipped samples become.
	Samples, Batches, Skipped int64
	// Elapsed is the time spent in loops over Epoch, and Waited the part of it spent waiting for a batch.
	Elapsed, Waited, FirstBatch time.Duration
	// The traffic for this epoch's samples, also where it was fetched during the epoch before.
	NetworkBytes, Requests, Retries int64
}

// Stats describes the epoch of the latest batch, so far.
func (r *Reader) Stats() Stats {
	stats := r.stats
	meters := []*retry.Meter{r.meters.of(int64(stats.Epoch))}
	if r.meters.begun <= 1 {
		meters = append(meters, &r.meters.opening)
	}
	for _, meter := range meters {
		stats.NetworkBytes += meter.Bytes.Load()
		stats.Requests += meter.Requests.Load()
		stats.Retries += meter.Retries.Load()
	}
	return stats
}

// meters count the traffic of each epoch.
type meters struct {
	opening retry.Meter
	begun   int

	mu      sync.Mutex
	byEpoch map[int64]*retry.Meter
}

func (m *meters) of(epoch int64) *retry.Meter {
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

func (m *meters) begin(epoch int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.begun++
	maps.DeleteFunc(m.byEpoch, func(other int64, _ *retry.Meter) bool { return other < epoch })
}
