package reader

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardctl/shardctl/hint"
	"github.com/shardctl/shardctl/internal/announce"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/served"
	"github.com/shardctl/shardctl/writer"
)

func init() { announce.Every = 20 * time.Millisecond }

const (
	missedPieces = `pieces_total{from="store"}`
	hintsTaken   = `hints_total{priority="normal"}`
)

// inFront is a server that passes requests on to the service, unless handle has answered them.
func inFront(t *testing.T, s *served.Service, handle func(http.ResponseWriter, *http.Request) bool) string {
	target, _ := url.Parse(s.URL)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !handle(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestTheServiceReplaysWhatTheReaderReads(t *testing.T) {
	root := t.TempDir()
	for seed, name := range []string{"a", "b"} {
		fixture.Random(byte(seed), 200, 4<<10).Pack(t, filepath.Join(root, name), writer.Options{ShardSamples: 5})
	}
	for name, c := range map[string]struct {
		source string
		at     order.Position
		opts   Options
	}{
		"a rank":    {"U/a", order.Position{}, Options{Seed: 1<<63 + 1, Rank: 2, WorldSize: 4, Lanes: 8}},
		"resumed":   {"U/a", order.Position{Epoch: 3, Offset: 120}, Options{Rank: 1, WorldSize: 3, Lanes: 6, Redeal: true, Window: 2, Tail: TailDrop}},
		"in order":  {"U/b/shard-{000030..000010}.tar", order.Position{}, Options{NoShuffle: true, Rank: 1, WorldSize: 2}},
		"a subset":  {"U/a", order.Position{}, Options{Split: SplitVal, ValShare: 0.2, DropKeys: keysUpTo(50), Rank: 1, WorldSize: 2}},
		"a mixture": {"U/b::U/a", order.Position{}, Options{Weights: []float64{1, 3}, Rank: 3, WorldSize: 4, Lanes: 8}},
	} {
		t.Run(name, func(t *testing.T) {
			s := served.Start(t, root+"/a::"+root+"/b", hint.Options{})
			c.opts.CacheDir, c.opts.BatchSize, c.opts.Epochs = CacheOff, 10, int(c.at.Epoch)+1
			r := open(t, strings.ReplaceAll(c.source, "U", s.URL), c.opts)
			at := supply.Position{Epoch: c.at.Epoch, Step: c.at.Offset / 30, Place: supply.Place{Data: c.at}}
			r.moveTo(at)
			check.NoError(t, hint.Send(t.Context(), s.URL, hint.Message{ClientID: "early", Plan: announce.Plan(r.supply.Outlook(at))}))
			s.AwaitIdle()
			prefetched, _ := s.Metric("prefetched_bytes_total"), readEpoch(t, r, nil)
			check.Equal(t, s.Metric(missedPieces), 0)
			_, size := r.source.Datasets[0].Totals()
			check.True(t, prefetched < size*7/10*int64(len(r.source.Datasets)), "a part of %d bytes took %d", size, prefetched)
		})
	}
}

func TestTheReaderSendsItsPlanByItself(t *testing.T) {
	files := fixture.Random(1, 100, 10<<10)
	for _, form := range []string{"http://:t0ken@HOST", "http://HOST/shard-{000000..000009}.tar?token=t0ken"} {
		dir, size := files.Pack(t, "", writer.Options{ShardSamples: 10})
		if strings.Contains(form, "?") {
			withoutIndex(t, dir)
		}
		s := served.Start(t, dir, hint.Options{Token: "t0ken"})
		var isHeld atomic.Bool // the reader's own requests, so that only hints can fill the cache
		front := inFront(t, s, func(_ http.ResponseWriter, r *http.Request) bool {
			for isHeld.Load() && strings.HasSuffix(r.URL.Path, ".tar") && r.Context().Err() == nil {
				time.Sleep(time.Millisecond)
			}
			return false
		})
		log := &fixture.Log{}
		r := open(t, strings.Replace(form, "HOST", strings.TrimPrefix(front, "http://"), 1), Options{CacheDir: CacheOff, Logger: log.Logger()})
		isHeld.Store(true)
		r.running = r.pipeline.Start(r.at)
		served.Await(t, "the plan to be fetched", func() bool { return s.Metric("prefetched_bytes_total") == size && s.Metric(hintsTaken) > 1 })
		isHeld.Store(false)
		check.Equal(t, sortedKeys(readEpoch(t, r, files)), keysUpTo(100))
		check.Equal(t, []int64{s.Metric(missedPieces), int64(log.Count("t0ken") + log.Count("hints"))}, []int64{0, 0})
	}
}

func TestThePlanOfShardsWithoutAnIndexIsTheirOrder(t *testing.T) {
	dir, _ := fixture.Random(2, 12, 100).Pack(t, "", writer.Options{ShardSamples: 1, NoShuffle: true})
	s := served.Start(t, withoutIndex(t, dir), hint.Options{})
	// So little memory opens one shard at a time.
	var asked []string
	front := inFront(t, s, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, ".tar") {
			asked = append(asked, r.URL.Path[1:])
		}
		return false
	})
	r := open(t, front+"/shard-{000000..000011}.tar", Options{CacheDir: CacheOff, Memory: 8 << 20, Seed: 5, Epochs: 3})
	r.SetEpoch(2)
	readEpoch(t, r, nil)
	check.Equal(t, announce.Plan(r.supply.Outlook(supply.Position{Epoch: 2})).Datasets[0].Shards, asked)
}

func TestOtherServersAreToldNothing(t *testing.T) {
	files := fixture.Random(3, 20, 100)
	dir, _ := files.Pack(t, "", writer.Options{})
	s := served.Start(t, dir, hint.Options{})
	for _, handler := range []http.Handler{http.FileServer(http.Dir(dir)), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, s.URL+r.URL.Path, http.StatusTemporaryRedirect)
	})} {
		front := inFront(t, s, func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.Contains(r.URL.Path, "shard") {
				t.Errorf("it was sent %s %s", r.Method, r.URL)
			}
			handler.ServeHTTP(w, r)
			return true
		})
		r := open(t, front, Options{CacheDir: CacheOff})
		readEpoch(t, r, files)
		announce.Run(t.Context(), &r.source, r.supply, nil) // returns at once
	}
}

func TestReadingDoesNotDependOnHints(t *testing.T) {
	files := fixture.Random(4, 20, 100)
	dir, _ := files.Pack(t, "", writer.Options{})
	s := served.Start(t, dir, hint.Options{})
	for _, hangs := range []bool{true, false} {
		var tries atomic.Int64
		front := inFront(t, s, func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path != "/healthz" {
				return false
			}
			tries.Add(1)
			if hangs {
				<-r.Context().Done()
			}
			http.NotFound(w, r)
			return true
		})
		log := &fixture.Log{}
		r := open(t, front, Options{CacheDir: CacheOff, Logger: log.Logger()})
		readEpoch(t, r, files)
		served.Await(t, "a try", func() bool { return tries.Load() > 0 && (hangs || log.Count("without hints") == 1) })
		check.Equal(t, sortedKeys(readEpoch(t, r, files)), keysUpTo(20))
		check.NoError(t, r.Close())
	}
}
