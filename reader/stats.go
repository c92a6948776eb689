package reader

import (
	"maps"
	"sync"
	"time"

	"github.com/shardctl/shardctl/internal/fetch/retry"
)

// Stats describes this rank's part of one epoch, also where the work was done during the epoch before. The first epoch
// includes Open.
type Stats struct {
	Epoch int
	// Samples leaves out padding, which Skipped and Filtered samples become.
	Samples, Batches, Skipped, Filtered int64
	// Elapsed is the time spent in loops over Epoch, and Waited the part of it spent waiting for a batch. Both include
	// FirstBatch.
	Elapsed, Waited, FirstBatch time.Duration

	// Fetch reads, verifies and inflates; Decode also runs the stages and makes the batch; Upload copies it to a GPU.
	Fetch, Decode, Upload StageStats

	NetworkBytes, Requests, Retries, UploadedBytes int64
	// CacheHits and CacheMisses count chunks, and DecodedHits and DecodedMisses the results in the decoded cache.
	CacheHits, CacheMisses, DecodedHits, DecodedMisses int64

	// These are the settings as they are now tuned.
	Workers, Connections int
	ReadAhead            int64
}

// StageStats tells how one stage of the reader spent its time.
type StageStats struct {
	// Busy is summed over all that work at once.
	Busy time.Duration
	// Blocked is how long it could not begin a batch, for being far enough ahead. Upload begins each at once.
	Blocked time.Duration
	// Waited is how long the loop waited because of it.
	Waited time.Duration
}

// WaitShare is the share of the time since the first batch that the loop spent waiting.
func (s Stats) WaitShare() float64 {
	return max(0, s.Waited-s.FirstBatch).Seconds() / max(1, s.Elapsed-s.FirstBatch).Seconds()
}

// tally is what it took to make and deliver one batch.
type tally struct {
	filtered, keptHits, keptMisses, keptBytes, uploadedBytes int64

	decoding, reading, uploading, fetchBlocked, decodeBlocked time.Duration
	waitedForFetch, waitedForDecode, waitedForUpload          time.Duration
}

// add takes in a worker's part.
func (t *tally) add(part tally) {
	t.decoding += part.decoding
	t.keptHits += part.keptHits
	t.keptMisses += part.keptMisses
	t.keptBytes += part.keptBytes
}

func (s *Stats) count(batch *Batch) {
	t := &batch.tally
	s.Batches++
	s.Samples += int64(len(batch.Valid()))
	s.Filtered += t.filtered
	s.DecodedHits += t.keptHits
	s.DecodedMisses += t.keptMisses
	s.UploadedBytes += t.uploadedBytes
	s.Fetch.add(0, t.fetchBlocked, t.waitedForFetch)
	s.Decode.add(t.decoding, t.decodeBlocked, t.waitedForDecode)
	s.Upload.add(t.uploading, 0, t.waitedForUpload)
}

func (s *StageStats) add(busy, blocked, waited time.Duration) {
	s.Busy, s.Blocked, s.Waited = s.Busy+busy, s.Blocked+blocked, s.Waited+waited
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
		stats.CacheHits += meter.CacheHits.Load()
		stats.CacheMisses += meter.CacheMisses.Load()
		stats.Fetch.Busy += time.Duration(meter.Busy.Load())
	}
	stats.Workers, stats.Connections, stats.ReadAhead = r.tuner.Workers, r.tuner.Connections, r.tuner.ReadAhead
	return stats
}

// meters count the traffic of each epoch.
type meters struct {
	opening retry.Meter
	begun   int

	mu      sync.Mutex
	byEpoch map[int64]*retry.Meter
	past    traffic // of the epochs that are no longer in byEpoch
}

type traffic struct{ bytes, requests, retries int64 }

func (t *traffic) add(meter *retry.Meter) {
	t.bytes, t.requests, t.retries = t.bytes+meter.Bytes.Load(), t.requests+meter.Requests.Load(), t.retries+meter.Retries.Load()
}

func (m *meters) total() traffic {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := m.past
	for _, meter := range m.byEpoch {
		total.add(meter)
	}
	return total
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
	maps.DeleteFunc(m.byEpoch, func(other int64, meter *retry.Meter) bool {
		if other < epoch {
			m.past.add(meter)
		}
		return other < epoch
	})
}
