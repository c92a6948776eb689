package reader

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/shardctl/shardctl/internal/sys/trace"
)

// startReporting opens the trace and the metrics' port, where they are asked for.
func (r *Reader) startReporting() (err error) {
	if path := r.opts.Trace; path != "" {
		if extension := filepath.Ext(path); r.opts.WorldSize > 1 {
			path = fmt.Sprintf("%s.rank%d%s", strings.TrimSuffix(path, extension), r.opts.Rank, extension)
		}
		if r.trace, err = trace.Create(path, r.opts.Rank); err != nil {
			return err
		}
	}
	if r.opts.MetricsAddress != "" {
		r.metrics, err = serveMetrics(r.opts.MetricsAddress, r.opts.Rank, r.limits.LocalRank)
	}
	return err
}

// measure is one metric. Those that end in _total add up over the epochs.
type measure struct {
	name, help string
	value      float64
}

func (s *Stats) measures() []measure {
	measures := []measure{
		{"samples_total", "Samples delivered, without padding.", float64(s.Samples)},
		{"batches_total", "Batches delivered.", float64(s.Batches)},
		{"skipped_samples_total", "Bad samples that were skipped.", float64(s.Skipped)},
		{"filtered_samples_total", "Samples that a filter turned away.", float64(s.Filtered)},
		{"loop_seconds_total", "Time in the training loop.", s.Elapsed.Seconds()},
		{"waited_seconds_total", "Time that the loop waited for a batch.", s.Waited.Seconds()},
		{"network_bytes_total", "Bytes fetched from the store.", float64(s.NetworkBytes)},
		{"requests_total", "Requests to the store.", float64(s.Requests)},
		{"retries_total", "Requests that were repeated.", float64(s.Retries)},
		{"uploaded_bytes_total", "Bytes copied to the GPU.", float64(s.UploadedBytes)},
		{"cache_hits_total", "Chunks found in the cache.", float64(s.CacheHits)},
		{"cache_misses_total", "Chunks not found in the cache.", float64(s.CacheMisses)},
		{"decoded_hits_total", "Results found in the decoded cache.", float64(s.DecodedHits)},
		{"decoded_misses_total", "Results not found in the decoded cache.", float64(s.DecodedMisses)},
		{"epoch", "The present epoch, from 0.", float64(s.Epoch)},
		{"first_batch_seconds", "Time to the present epoch's first batch.", s.FirstBatch.Seconds()},
		{"workers", "Decoders at work.", float64(s.Workers)},
		{"connections", "Requests allowed at once.", float64(s.Connections)},
		{"read_ahead_bytes", "Bytes fetched ahead of need.", float64(s.ReadAhead)},
	}
	for i, stage := range []StageStats{s.Fetch, s.Decode, s.Upload} {
		name := []string{"fetch", "decode", "upload"}[i]
		measures = append(measures,
			measure{name + "_busy_seconds_total", "The stage's time at work, summed over its workers.", stage.Busy.Seconds()},
			measure{name + "_blocked_seconds_total", "Time that the stage was far enough ahead to stand still.", stage.Blocked.Seconds()},
			measure{name + "_waited_seconds_total", "Time that the loop waited for the stage.", stage.Waited.Seconds()})
	}
	return measures
}

// metrics serves the statistics as of the latest batch. Its methods do nothing on nil.
type metrics struct {
	server *http.Server
	labels prometheus.Labels

	mu     sync.Mutex
	latest Stats
	past   map[string]float64 // the sums of earlier epochs
}

func serveMetrics(address string, rank, localRank int) (*metrics, error) {
	host, portText, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || port == 0 {
		return nil, fmt.Errorf("%w: the address for metrics is %q, and must be like 127.0.0.1:9400", ErrOptions, address)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(int(port)+localRank)))
	if err != nil {
		return nil, fmt.Errorf("serving metrics: %w", err)
	}
	m := &metrics{labels: prometheus.Labels{"rank": strconv.Itoa(rank)}, past: map[string]float64{}}
	registry, routes := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(prometheus.CollectorFunc(m.collect))
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	m.server = &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = m.server.Serve(listener) }() // until close
	return m, nil
}

func (m *metrics) update(r *Reader) {
	if m == nil {
		return
	}
	stats := r.Stats()
	m.mu.Lock()
	defer m.mu.Unlock()
	if stats.Batches == 1 {
		for _, measure := range m.latest.measures() {
			m.past[measure.name] += measure.value
		}
	}
	m.latest = stats
}

func (m *metrics) collect(into chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, measure := range m.latest.measures() {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(measure.name, "_total") {
			kind, measure.value = prometheus.CounterValue, measure.value+m.past[measure.name]
		}
		into <- prometheus.MustNewConstMetric(prometheus.NewDesc("shardctl_reader_"+measure.name, measure.help, nil, m.labels), kind, measure.value)
	}
}

func (m *metrics) close() error {
	if m == nil {
		return nil
	}
	return m.server.Close()
}
