package hint

import (
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/shardctl/shardctl/internal/stores/retry"
)

const metricPrefix = "shardctl_serve_"

// metrics have no label that a client chooses, so they stay few and hold no secret.
type metrics struct {
	registry *prometheus.Registry
	store    retry.Meter

	requests, chunks, hints              *prometheus.CounterVec
	served, prefetched, failures, waited prometheus.Counter
	queued, waiting                      prometheus.Gauge
}

func newMetrics() *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	add := promauto.With(m.registry)
	named := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: metricPrefix + name, Help: help}
	}
	m.requests = add.NewCounterVec(named("requests_total", "Requests that were answered."), []string{"route", "code"})
	m.chunks = add.NewCounterVec(named("pieces_total", "Chunks of shards that were read, by where they were found."), []string{"from"})
	m.hints = add.NewCounterVec(named("hints_total", "Hints that were accepted."), []string{"priority"})
	m.served = add.NewCounter(named("served_bytes_total", "Bytes of files sent to clients."))
	m.prefetched = add.NewCounter(named("prefetched_bytes_total", "Bytes of shards fetched for hints."))
	m.failures = add.NewCounter(named("failed_pieces_total", "Chunks that could not be fetched, or were damaged."))
	m.waited = add.NewCounter(named("read_wait_seconds_total", "Time that reads waited for the store."))
	m.queued = add.NewGauge(prometheus.GaugeOpts(named("backlog", "Hints that wait for their turn, and their loads under way.")))
	m.waiting = add.NewGauge(prometheus.GaugeOpts(named("waiting_reads", "Reads that wait for the store.")))
	fromMeter := func(name, help string, count *atomic.Int64) {
		add.NewCounterFunc(named(name, help), func() float64 { return float64(count.Load()) })
	}
	fromMeter("store_bytes_total", "Bytes fetched over the network.", &m.store.Bytes)
	fromMeter("store_requests_total", "Requests to a remote store.", &m.store.Requests)
	fromMeter("store_retries_total", "Requests to a remote store that were made again.", &m.store.Retries)
	for _, priority := range priorities { // so that a rate has a start
		m.hints.WithLabelValues(priority)
	}
	for _, from := range []string{"cache", "memory", "store"} {
		m.chunks.WithLabelValues(from)
	}
	return m
}

func (m *metrics) watchMemory(held func() int64) {
	opts := prometheus.GaugeOpts{Name: metricPrefix + "memory_bytes", Help: "Bytes of shards held in memory."}
	promauto.With(m.registry).NewGaugeFunc(opts, func() float64 { return float64(held()) })
}

func (m *metrics) counted(route string, handle http.HandlerFunc) http.Handler {
	return promhttp.InstrumentHandlerCounter(m.requests.MustCurryWith(prometheus.Labels{"route": route}), handle)
}

func (m *metrics) handler() func(http.ResponseWriter, *http.Request) error {
	page := promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
	return func(w http.ResponseWriter, r *http.Request) error {
		page.ServeHTTP(w, r)
		return nil
	}
}
