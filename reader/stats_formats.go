package reader

import (
	"encoding/json"

	"github.com/shardctl/shardctl/internal/pipeline/metrics"
)

// MarshalJSON gives the line that "shardctl read --json" prints, with times in seconds.
func (s Stats) MarshalJSON() ([]byte, error) {
	return json.Marshal(epochLine{
		Epoch: s.Epoch, Samples: s.Samples, Batches: s.Batches, Seconds: s.Elapsed.Seconds(), FirstBatch: s.FirstBatch.Seconds(),
		WaitShare: s.Waited.Seconds() / max(1, s.Elapsed).Seconds(), SteadyWaitShare: s.WaitShare(), NetworkBytes: s.NetworkBytes, Skipped: s.Skipped,
		Filtered: s.Filtered, Requests: s.Requests, Retries: s.Retries, CacheHits: s.CacheHits, CacheMisses: s.CacheMisses,
		DecodedHits: s.DecodedHits, DecodedMisses: s.DecodedMisses, UploadedBytes: s.UploadedBytes,
		Shares: s.Shares(), Fill: s.Fill, Truncated: s.Truncated, Dropped: s.Dropped, DroppedTokens: s.DroppedTokens,
		Workers: s.Workers, Connections: s.Connections, ReadAhead: s.ReadAhead,
		Fetch: lineOfStage(s.Fetch), Decode: lineOfStage(s.Decode), Upload: lineOfStage(s.Upload),
	})
}

type epochLine struct {
	Epoch           int     `json:"epoch"`
	Samples         int64   `json:"samples"`
	Batches         int64   `json:"batches"`
	Seconds         float64 `json:"seconds"`
	FirstBatch      float64 `json:"first_batch_s"`
	WaitShare       float64 `json:"wait_share"`
	SteadyWaitShare float64 `json:"steady_wait_share"`
	NetworkBytes    int64   `json:"network_bytes"`
	Skipped         int64   `json:"skipped"`
	Filtered        int64   `json:"filtered"`
	Requests        int64   `json:"requests"`
	Retries         int64   `json:"retries"`
	CacheHits       int64   `json:"cache_hits"`
	CacheMisses     int64   `json:"cache_misses"`
	DecodedHits     int64   `json:"decoded_hits"`
	DecodedMisses   int64   `json:"decoded_misses"`
	UploadedBytes   int64   `json:"uploaded_bytes"`
	Workers         int     `json:"workers"`
	Connections     int     `json:"connections"`
	ReadAhead       int64   `json:"read_ahead"`

	Shares        []float64 `json:"shares,omitempty"`
	Fill          float64   `json:"fill,omitempty"`
	Truncated     int64     `json:"truncated"`
	Dropped       int64     `json:"dropped"`
	DroppedTokens int64     `json:"dropped_tokens"`

	Fetch  stageLine `json:"fetch"`
	Decode stageLine `json:"decode"`
	Upload stageLine `json:"upload"`
}

type stageLine struct {
	Busy    float64 `json:"busy_s"`
	Blocked float64 `json:"blocked_s"`
	Waited  float64 `json:"waited_s"`
}

func lineOfStage(s StageStats) stageLine {
	return stageLine{s.Busy.Seconds(), s.Blocked.Seconds(), s.Waited.Seconds()}
}

func (s Stats) measures() []metrics.Measure {
	measures := []metrics.Measure{
		{Name: "samples_total", Help: "Samples delivered, without padding.", Value: float64(s.Samples)},
		{Name: "batches_total", Help: "Batches delivered.", Value: float64(s.Batches)},
		{Name: "skipped_samples_total", Help: "Bad samples that were skipped.", Value: float64(s.Skipped)},
		{Name: "filtered_samples_total", Help: "Samples that a filter turned away.", Value: float64(s.Filtered)},
		{Name: "loop_seconds_total", Help: "Time in the training loop.", Value: s.Elapsed.Seconds()},
		{Name: "waited_seconds_total", Help: "Time that the loop waited for a batch.", Value: s.Waited.Seconds()},
		{Name: "network_bytes_total", Help: "Bytes fetched from the store.", Value: float64(s.NetworkBytes)},
		{Name: "requests_total", Help: "Requests to the store.", Value: float64(s.Requests)},
		{Name: "retries_total", Help: "Requests that were repeated.", Value: float64(s.Retries)},
		{Name: "uploaded_bytes_total", Help: "Bytes copied to the GPU.", Value: float64(s.UploadedBytes)},
		{Name: "cache_hits_total", Help: "Chunks found in the cache.", Value: float64(s.CacheHits)},
		{Name: "cache_misses_total", Help: "Chunks not found in the cache.", Value: float64(s.CacheMisses)},
		{Name: "decoded_hits_total", Help: "Results found in the decoded cache.", Value: float64(s.DecodedHits)},
		{Name: "decoded_misses_total", Help: "Results not found in the decoded cache.", Value: float64(s.DecodedMisses)},
		{Name: "epoch", Help: "The present epoch, from 0.", Value: float64(s.Epoch)},
		{Name: "first_batch_seconds", Help: "Time to the present epoch's first batch.", Value: s.FirstBatch.Seconds()},
		{Name: "workers", Help: "Decoders at work.", Value: float64(s.Workers)},
		{Name: "connections", Help: "Requests allowed at once.", Value: float64(s.Connections)},
		{Name: "read_ahead_bytes", Help: "Bytes fetched ahead of need.", Value: float64(s.ReadAhead)},
	}
	for i, stage := range []StageStats{s.Fetch, s.Decode, s.Upload} {
		name := []string{"fetch", "decode", "upload"}[i]
		measures = append(measures,
			metrics.Measure{Name: name + "_busy_seconds_total", Help: "The stage's time at work, summed over its workers.", Value: stage.Busy.Seconds()},
			metrics.Measure{Name: name + "_blocked_seconds_total", Help: "Time that the stage was far enough ahead to stand still.", Value: stage.Blocked.Seconds()},
			metrics.Measure{Name: name + "_waited_seconds_total", Help: "Time that the loop waited for the stage.", Value: stage.Waited.Seconds()})
	}
	return measures
}
