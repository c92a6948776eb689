// Package faultproxy stands between a client and a server on loopback, as a slow or faulty link. Tests and benchmarks
// share it, and its counters prove that a fault fired.
package faultproxy

import (
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/sys/routine"
)

// Fault is one way for a reply to go wrong.
type Fault string

// The faults.
const (
	Reset       Fault = "reset"        // the connection breaks halfway through the body
	Unavailable Fault = "unavailable"  // 503 SlowDown
	Corrupt     Fault = "corrupt"      // one bit of a shard or an index is flipped
	Stall       Fault = "stall"        // the body stops halfway, and the connection stays open
	IgnoreRange Fault = "ignore-range" // the whole object comes, with status 200
)

// A body is sent in many writes. A fast link makes larger ones, which leaves more of the CPU to what is being measured.
const (
	writeBytes, fastWriteBytes = 64 << 10, 256 << 10
	fastRate                   = 200e6
)

var buffers = sync.Pool{New: func() any { return new([fastWriteBytes]byte) }}

// Link describes the way to the server. The zero Link is fast and faultless.
type Link struct {
	Latency              time.Duration
	Rate, ConnectionRate float64 // bytes a second; 0 is no limit
	Fault                Fault
	Share                float64 // of the replies, that meet Fault
	RetryAfter           string  // sent with Unavailable
}

// Proxy is a running proxy.
type Proxy struct {
	URL string
	// Bytes counts the bodies of successful GETs. ShardBytes covers those of files with ".tar" in their name.
	Bytes, Requests, ShardBytes, Uploaded, Fired atomic.Int64

	server    *httptest.Server
	transport *http.Transport
	target    *url.URL

	mu   sync.Mutex
	link Link
	rng  *rand.Rand
	free time.Time // when the link has sent all that it was given
}

// Start begins to forward to target.
func Start(target string, link Link) *Proxy {
	parsed, err := url.Parse(target)
	if err != nil {
		panic(err)
	}
	p := &Proxy{target: parsed, link: link, rng: rand.New(rand.NewPCG(1, 1)), transport: &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 256}}
	p.server = httptest.NewServer(http.HandlerFunc(p.forward))
	p.URL = p.server.URL
	return p
}

// Set changes the link for the requests to come.
func (p *Proxy) Set(link Link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.link = link
}

// Close stops the proxy.
func (p *Proxy) Close() {
	p.server.CloseClientConnections()
	p.server.Close()
	p.transport.CloseIdleConnections()
}

func (p *Proxy) draw(r *http.Request, isData bool) (Link, Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	applies := (p.link.Fault != Corrupt || isData) && (p.link.Fault != IgnoreRange || r.Header.Get("Range") != "")
	if applies && p.rng.Float64() < p.link.Share {
		p.Fired.Add(1)
		return p.link, p.link.Fault
	}
	return p.link, ""
}

func (p *Proxy) forward(w http.ResponseWriter, r *http.Request) {
	isShard := r.Method == http.MethodGet && strings.Contains(r.URL.Path, ".tar")
	link, fault := p.draw(r, isShard || (r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, ".idx")))
	p.Requests.Add(1)
	p.Uploaded.Add(max(0, r.ContentLength))
	routine.Sleep(r.Context(), link.Latency)
	if fault == Unavailable {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Retry-After", link.RetryAfter)
		http.Error(w, "<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>", http.StatusServiceUnavailable)
		return
	}
	out := r.Clone(r.Context()) // Host stays, as it is signed
	out.URL.Scheme, out.URL.Host, out.RequestURI = p.target.Scheme, p.target.Host, ""
	if fault == IgnoreRange {
		out.Header.Del("Range")
	}
	reply, err := p.transport.RoundTrip(out)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer reply.Body.Close()
	if fault == Reset && reply.ContentLength < 2 {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.StatusCode)
	p.send(w, r, reply, link, fault, func(n int) {
		if r.Method == http.MethodGet && reply.StatusCode < 300 {
			p.Bytes.Add(int64(n))
			if isShard {
				p.ShardBytes.Add(int64(n))
			}
		}
	})
}

func (p *Proxy) send(w http.ResponseWriter, r *http.Request, reply *http.Response, link Link, fault Fault, count func(int)) {
	pooled := buffers.Get().(*[fastWriteBytes]byte)
	defer buffers.Put(pooled)
	buffer := pooled[:writeBytes]
	if link.Rate >= fastRate {
		buffer = pooled[:]
	}
	began, sent, middle := time.Now(), int64(0), max(0, reply.ContentLength/2)
	for {
		n, err := io.ReadFull(reply.Body, buffer)
		strikes := sent <= middle && middle < sent+int64(n)
		if strikes && fault == Corrupt {
			buffer[middle-sent] ^= 4
		}
		breaks := strikes && (fault == Reset || fault == Stall)
		if breaks {
			n = int(middle - sent)
		}
		sent += int64(n)
		due := p.reserve(n, link.Rate)
		if own := began.Add(duration(sent, link.ConnectionRate)); own.After(due) {
			due = own
		}
		routine.Sleep(r.Context(), time.Until(due))
		count(n)
		if _, writeErr := w.Write(buffer[:n]); writeErr != nil {
			return
		}
		if breaks {
			_ = http.NewResponseController(w).Flush()
			if fault == Stall {
				<-r.Context().Done()
			}
			panic(http.ErrAbortHandler)
		}
		if err != nil {
			return
		}
	}
}

// reserve returns when n more bytes will have crossed the link that all connections share.
func (p *Proxy) reserve(n int, rate float64) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	if earliest := time.Now().Add(-5 * time.Millisecond); p.free.Before(earliest) { // makes up for oversleeping
		p.free = earliest
	}
	p.free = p.free.Add(duration(int64(n), rate))
	return p.free
}

func duration(bytes int64, rate float64) time.Duration {
	if rate == 0 {
		return 0
	}
	return time.Duration(float64(bytes) / rate * float64(time.Second))
}
