package reader

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/shardctl/shardctl/internal/pipeline/metrics"
)

// figure is a member of the JSON, a metric, or both.
type figure struct {
	member, metric, help string
	value                any
}

func (s Stats) figures() []figure {
	return []figure{
		{"epoch", "epoch", "The present epoch, from 0.", s.Epoch},
		{"samples", "samples_total", "Samples delivered, without padding.", s.Samples},
		{"batches", "batches_total", "Batches delivered.", s.Batches},
		{"seconds", "loop_seconds_total", "Time in the training loop.", s.Elapsed.Seconds()},
		{"first_batch_s", "first_batch_seconds", "Time to the present epoch's first batch.", s.FirstBatch.Seconds()},
		{"", "waited_seconds_total", "Time that the loop waited for a batch.", s.Waited.Seconds()},
		{member: "wait_share", value: s.Waited.Seconds() / max(1, s.Elapsed).Seconds()},
		{member: "steady_wait_share", value: s.WaitShare()},
		{"network_bytes", "network_bytes_total", "Bytes fetched from the store.", s.NetworkBytes},
		{"skipped", "skipped_samples_total", "Bad samples that were skipped.", s.Skipped},
		{"filtered", "filtered_samples_total", "Samples that a filter turned away.", s.Filtered},
		{"requests", "requests_total", "Requests to the store.", s.Requests},
		{"retries", "retries_total", "Requests that were repeated.", s.Retries},
		{"cache_hits", "cache_hits_total", "Chunks found in the cache.", s.CacheHits},
		{"cache_misses", "cache_misses_total", "Chunks not found in the cache.", s.CacheMisses},
		{"decoded_hits", "decoded_hits_total", "Results found in the decoded cache.", s.DecodedHits},
		{"decoded_misses", "decoded_misses_total", "Results not found in the decoded cache.", s.DecodedMisses},
		{"uploaded_bytes", "uploaded_bytes_total", "Bytes copied to the GPU.", s.UploadedBytes},
		{"workers", "workers", "Decoders at work.", s.Workers},
		{"connections", "connections", "Requests allowed at once.", s.Connections},
		{"read_ahead", "read_ahead_bytes", "Bytes fetched ahead of need.", s.ReadAhead},
		{member: "shares", value: s.Shares()},
		{member: "fill", value: s.Fill},
		{member: "truncated", value: s.Truncated},
		{member: "dropped", value: s.Dropped},
		{member: "dropped_tokens", value: s.DroppedTokens},
		{member: "fetch", value: s.Fetch},
		{member: "decode", value: s.Decode},
		{member: "upload", value: s.Upload},
	}
}

// MarshalJSON gives the line that "shardctl read --json" prints, with times in seconds.
func (s Stats) MarshalJSON() ([]byte, error) {
	var members []string
	for _, f := range s.figures() {
		if stage, isStage := f.value.(StageStats); isStage {
			f.value = map[string]float64{"busy_s": stage.Busy.Seconds(), "blocked_s": stage.Blocked.Seconds(), "waited_s": stage.Waited.Seconds()}
		}
		text, err := json.Marshal(f.value)
		if err != nil {
			return nil, err
		}
		if f.member != "" && string(text) != "null" && (f.member != "fill" || s.Fill > 0) {
			members = append(members, fmt.Sprintf("%q:%s", f.member, text))
		}
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

func (s Stats) measures() (measures []metrics.Measure) {
	for _, f := range s.figures() {
		if stage, isStage := f.value.(StageStats); isStage {
			measures = append(measures,
				metrics.Measure{Name: f.member + "_busy_seconds_total", Help: "The stage's time at work, summed over its workers.", Value: stage.Busy.Seconds()},
				metrics.Measure{Name: f.member + "_blocked_seconds_total", Help: "Time that the stage was far enough ahead to stand still.", Value: stage.Blocked.Seconds()},
				metrics.Measure{Name: f.member + "_waited_seconds_total", Help: "Time that the loop waited for the stage.", Value: stage.Waited.Seconds()})
		} else if f.metric != "" {
			measures = append(measures, metrics.Measure{Name: f.metric, Help: f.help, Value: reflect.ValueOf(f.value).Convert(reflect.TypeFor[float64]()).Float()})
		}
	}
	return measures
}
