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
	// Fill is how full the planned batches are. It counts what limits a batch: tokens, the budget's column, or samples.
	Fill float64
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

	usage *supply.Usage // a pointer, so that == works on Stats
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
	s.addUsage(batch.Usage)
	s.Filtered += batch.Filtered
	s.DecodedHits += batch.Cache.Hits
	s.DecodedMisses += batch.Cache.Misses
	s.UploadedBytes += batch.Uploaded.Bytes
	s.Fetch.add(0, t.FetchBlocked, t.WaitedForFetch)
	s.Decode.add(t.Decoding, t.DecodeBlocked, t.WaitedForDecode)
	s.Upload.add(batch.Uploaded.Time, 0, t.WaitedForUpload)
}

// Shares has each dataset's share of a mix, or of a planned "a::b". It counts as Fill does.
func (s Stats) Shares() (shares []float64) {
	if s.usage == nil || len(s.usage.BySource) < 2 {
		return nil
	}
	total := s.usage.Total()
	if total == 0 {
		return nil
	}
	for _, own := range s.usage.BySource {
		shares = append(shares, own/total)
	}
	return shares
}

func (s *Stats) addUsage(usage supply.Usage) {
	if s.usage != nil {
		usage.Add(*s.usage)
	}
	if usage.Room > 0 {
		s.Fill = usage.Total() / usage.Room
	}
	s.usage, s.Truncated, s.Dropped, s.DroppedTokens = &usage, usage.Truncated, usage.DroppedSamples, usage.DroppedTokens
}

func (s *StageStats) add(busy, blocked, waited time.Duration) {
	s.Busy, s.Blocked, s.Waited = s.Busy+busy, s.Blocked+blocked, s.Waited+waited
}
