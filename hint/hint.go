// Package hint is the prefetch service: an HTTP server that hands out a dataset's shards from a cache, verified, and
// fetches them before it is asked when clients tell it what they will read. docs/serve.md describes the protocol.
package hint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/s3"
)

// Options configures Serve. The zero value listens on loopback, with the default cache.
type Options struct {
	// Listen is HOST:PORT. The default is 127.0.0.1:7420, and port 0 takes a free one.
	Listen string
	// Token is what clients must then present. Without one it serves only this user, and only on loopback.
	Token string
	// Ready, unless nil, is called once the service answers, with the URL of each folder of shards.
	Ready func(urls []string)

	// CacheDir, CacheSize, CacheShared, IndexDir, S3 and Logger are as in reader.Options.
	CacheDir    string
	CacheSize   int64
	CacheShared bool
	IndexDir    string
	S3          s3.Options
	Logger      *slog.Logger
	// Memory bounds what is held of data that the cache cannot take, and of reading ahead. The default is 1 GiB.
	Memory int64
	// Ahead is how many bytes the service stays ahead of each plan. The default is 1 GiB.
	Ahead int64
}

// ErrOptions wraps the errors that Serve finds in Options alone.
var ErrOptions = errors.New("bad setting")

// Serve serves a source, as reader.Open takes it, until ctx is done. It then returns nil.
func Serve(ctx context.Context, source string, opts Options) error {
	address, err := opts.complete()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrOptions, err)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	if opts.Token == "" {
		if _, err := ownerOf(listener.Addr().(*net.TCPAddr), &net.TCPAddr{}, time.Now()); err != nil {
			return fmt.Errorf("%w: this system does not tell which user a client is (%w), so %s", ErrOptions, err, tokenIsNeeded)
		}
	}
	s := &server{token: opts.Token, metrics: newMetrics(), reads: make(chan struct{}, maxReads), posts: make(chan struct{}, maxPosts)}
	if s.fetcher, err = fetch.New(fetch.Config{
		S3: opts.S3, IndexDir: opts.IndexDir, CacheDir: opts.CacheDir, CacheSize: opts.CacheSize, CacheShared: opts.CacheShared,
		NoWaiting: true, AsStored: true, Connections: loadsAtOnce, IdleBytes: min(opts.Memory/16, 64<<20) + 1, Log: opts.Logger,
	}); err != nil {
		return err
	}
	defer s.fetcher.Close()
	ctx, cancel := context.WithCancel(retry.WithMeter(ctx, &s.metrics.store))
	defer cancel()
	s.ctx = ctx
	if s.dataset, err = s.fetcher.Open(ctx, source); err != nil {
		return err
	}
	folders, err := s.listFiles(ctx)
	if err != nil {
		return err
	}
	s.prefetcher = startPrefetcher(ctx, s.fetcher, s.metrics, &opts)
	defer func() {
		cancel()
		s.inUse.Lock()
		defer s.inUse.Unlock()
		s.keys.building.Wait()
		s.prefetcher.close()
	}()
	web := &http.Server{
		Handler: s.handler(), BaseContext: func(net.Listener) context.Context { return ctx }, ConnContext: withOwner,
		ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(opts.Logger.Handler(), slog.LevelWarn),
	}
	context.AfterFunc(ctx, func() { _ = web.Close() })
	if opts.Ready != nil {
		opts.Ready(folderURLs(listener.Addr(), folders))
	}
	if err := web.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// complete fills in the defaults, checks the result, and returns where to listen.
func (o *Options) complete() (*net.TCPAddr, error) {
	o.Listen, o.Logger = cmp.Or(o.Listen, "127.0.0.1:7420"), cmp.Or(o.Logger, slog.Default())
	o.Memory, o.Ahead = cmp.Or(o.Memory, 1<<30), cmp.Or(o.Ahead, 1<<30)
	if min(o.Memory, o.Ahead, o.CacheSize) < 0 {
		return nil, errors.New("sizes cannot be negative")
	}
	address, err := net.ResolveTCPAddr("tcp", o.Listen)
	if err != nil {
		return nil, setting.Errorf("{listen} takes HOST:PORT: %w", err)
	}
	return address, checkToken(o.Token, address)
}

func (s *server) handler() http.Handler {
	routes := http.NewServeMux()
	route := func(pattern, name string, handle func(http.ResponseWriter, *http.Request) error) {
		routes.Handle(pattern, s.metrics.counted(name, func(w http.ResponseWriter, r *http.Request) {
			err := admit(s.token, w, r)
			if err == nil {
				err = handle(w, r)
			}
			if err != nil {
				answerError(w, err)
			}
		}))
	}
	route("/", "file", only(http.MethodGet, s.get))
	route("/hint", "hint", only(http.MethodPost, s.post))
	route("/metrics", "metrics", only(http.MethodGet, s.metrics.handler()))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.inUse.RLock()
		defer s.inUse.RUnlock()
		if s.ctx.Err() != nil {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set(httpx.ServiceHeader, "1")
		routes.ServeHTTP(w, r)
	})
}

func only(method string, handle func(http.ResponseWriter, *http.Request) error) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		if r.Method == method || (method == http.MethodGet && r.Method == http.MethodHead) {
			return handle(w, r)
		}
		w.Header().Set("Allow", method)
		return refuse(http.StatusMethodNotAllowed, "this path takes %s only", method)
	}
}
