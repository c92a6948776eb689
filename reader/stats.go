package reader

import (
	"time"

	"github.com/shardctl/shardctl/internal/pipeline"
	"github.com/shardctl/shardctl/internal/supply"
)

// Stats describes this rank's part of one epoch, also where the work was done during the epoch before. The first epoch
// includes Open.
type Stats struct {
	Epoch int
	// Samples leaves out padding, which Skipped and Filtered samples become.
	Samples, Batches, Skipped, Filtered int64
	// Shares has each dataset's share of a mix, or of a planned "a::b". Fill is how full the planned batches are. Both count
	// what limits a batch: tokens, the budget's column, or samples.
	Shares []float64
	Fill   float64
	// Truncated counts the documents that were cut to a row, and Dropped the samples that a plan left out for their length
	// or as its tail. DroppedTokens is what both have lost.
	Truncated, Dropped, DroppedTokens int64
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

	usage supply.Usage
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

func (s *Stats) count(batch *pipeline.Batch, valid int) {
	t := &batch.Times
	s.Batches++
	s.Samples += int64(valid)
	s.usage.Add(batch.Usage)
	s.Filtered += batch.Filtered
	s.DecodedHits += batch.Cache.Hits
	s.DecodedMisses += batch.Cache.Misses
	s.UploadedBytes += batch.Uploaded.Bytes
	s.Fetch.add(0, t.FetchBlocked, t.WaitedForFetch)
	s.Decode.add(t.Decoding, t.DecodeBlocked, t.WaitedForDecode)
	s.Upload.add(batch.Uploaded.Time, 0, t.WaitedForUpload)
}

func (s *Stats) describeUsage() {
	used := 0.0
	for _, own := range s.usage.BySource {
		used += own
	}
	for i := 0; i < len(s.usage.BySource) && len(s.usage.BySource) > 1 && used > 0; i++ {
		s.Shares = append(s.Shares, s.usage.BySource[i]/used)
	}
	if s.usage.Room > 0 {
		s.Fill = used / s.usage.Room
	}
	s.Truncated, s.Dropped, s.DroppedTokens = s.usage.Truncated, s.usage.DroppedSamples, s.usage.DroppedTokens
}

func (s *StageStats) add(busy, blocked, waited time.Duration) {
	s.Busy, s.Blocked, s.Waited = s.Busy+busy, s.Blocked+blocked, s.Waited+waited
}
