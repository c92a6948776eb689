// Package metrics serves a reader's statistics to Prometheus.
package metrics

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// ErrAddress means that an address is not HOST:PORT.
var ErrAddress = errors.New("must be like 127.0.0.1:9400")

// Measure is one metric's value within an epoch. Those whose names end in _total add up over the epochs.
type Measure struct {
	Name, Help string
	Value      float64
}

// Server serves the latest measures.
type Server struct {
	server *http.Server
	labels prometheus.Labels

	mu     sync.Mutex
	latest []Measure
	past   map[string]float64 // the sums of earlier epochs
}

// Serve listens at an address, with the local rank added to its port.
func Serve(address string, rank, localRank int) (*Server, error) {
	host, portText, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || port == 0 {
		return nil, fmt.Errorf("the address for metrics is %q, and %w", address, ErrAddress)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(int(port)+localRank)))
	if err != nil {
		return nil, fmt.Errorf("serving metrics: %w", err)
	}
	m := &Server{labels: prometheus.Labels{"rank": strconv.Itoa(rank)}, past: map[string]float64{}}
	registry, routes := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(prometheus.CollectorFunc(m.collect))
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	m.server = &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = m.server.Serve(listener) }() // until close
	return m, nil
}

// Update replaces the measures.
func (m *Server) Update(measures []Measure, beginsEpoch bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := 0; beginsEpoch && i < len(m.latest); i++ {
		m.past[m.latest[i].Name] += m.latest[i].Value
	}
	m.latest = measures
}

func (m *Server) collect(into chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, measure := range m.latest {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(measure.Name, "_total") {
			kind, measure.Value = prometheus.CounterValue, measure.Value+m.past[measure.Name]
		}
		into <- prometheus.MustNewConstMetric(prometheus.NewDesc("shardctl_reader_"+measure.Name, measure.Help, nil, m.labels), kind, measure.Value)
	}
}

// Close does nothing on nil.
func (m *Server) Close() error {
	if m == nil {
		return nil
	}
	return m.server.Close()
}
