// Package retry is the one layer that tries again. It wraps a remote store, resumes broken bodies from the byte where
// they broke, gives up on stalled ones, and counts the traffic.
package retry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/store"
)

// Policy holds the time limits.
type Policy struct {
	// Budget is how long one request may go without progress, once the store has answered any.
	Budget time.Duration
	// Before the store's first answer, a failure more likely means a wrong setting, so these shorter limits apply:
	// Unreachable if no connection can be made, and Startup otherwise.
	Unreachable, Startup time.Duration
	// Stall is how long a reply may stay silent.
	Stall time.Duration
	// Straggle is how long a slow download that somebody waits for runs before a second request is started beside it.
	Straggle time.Duration
	// LeastSilence is how long any download may be silent before that is done, however prompt its neighbours were.
	LeastSilence time.Duration
	// FirstPause doubles with each failure in a row, up to MaxPause.
	FirstPause, MaxPause time.Duration
}

// Default is the policy that docs/cache.md states. Tests shorten it.
var Default = Policy{
	Budget: 10 * time.Minute, Unreachable: 2 * time.Second, Startup: 15 * time.Second,
	Stall: 8 * time.Second, Straggle: time.Second, LeastSilence: 100 * time.Millisecond,
	FirstPause: 20 * time.Millisecond, MaxPause: 5 * time.Second,
}

// commitTimeout is long because a service may take minutes to join the parts.
const commitTimeout = 4 * time.Minute

// Meter counts traffic. The layer above adds what it found in its cache, and the nanoseconds that its loads took.
type Meter struct {
	Bytes, Requests, Retries     atomic.Int64
	CacheHits, CacheMisses, Busy atomic.Int64
}

// Received counts the bytes from all stores, whichever meter they are on.
var Received atomic.Int64

type meterKey struct{}

// WithMeter makes the requests made under the returned context count on m.
func WithMeter(ctx context.Context, m *Meter) context.Context {
	return context.WithValue(ctx, meterKey{}, m)
}

// MeterOf returns the context's meter, or one that nobody reads.
func MeterOf(ctx context.Context) *Meter {
	if m, ok := ctx.Value(meterKey{}).(*Meter); ok {
		return m
	}
	return &Meter{}
}

// Store retries the calls of another. An error that it gives up on is still a *store.Transient.
type Store struct {
	store.Store
	policy Policy
	log    *slog.Logger

	hasAnswered     atomic.Bool
	isTrusted       atomic.Bool
	lastWarning     atomic.Int64
	bytes, attempts atomic.Int64 // of all bodies, to tell a straggler from a slow link
	silences        silences
}

// Wrap adds retries to a store.
func Wrap(inner store.Store, log *slog.Logger) *Store {
	return &Store{Store: inner, policy: Default, log: log}
}

// Trust allows the full Budget before the first answer, for a store that an earlier run has reached.
func (s *Store) Trust() { s.isTrusted.Store(true) }

type distrustKey struct{}

// WithoutTrust undoes Trust for requests whose caller can do without their answer.
func WithoutTrust(ctx context.Context) context.Context {
	return context.WithValue(ctx, distrustKey{}, true)
}

// streak counts failures in a row, with no progress between them.
type streak struct {
	failures int
	began    time.Time
}

// pause waits before another try, or returns the error to give up with.
func (s *Store) pause(ctx context.Context, k *streak, name string, err error) error {
	var transient *store.Transient
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !errors.As(err, &transient) {
		s.hasAnswered.Store(true)
		return err
	}
	budget, asked := s.policy.Budget, transient.RetryAfter
	limited, isLimited := errors.AsType[*httpx.RateLimited](err)
	if isLimited { // the settings are right, and the server has said how long to wait
		asked = limited.Wait
		s.hasAnswered.Store(true)
	} else if !s.hasAnswered.Load() && (!s.isTrusted.Load() || ctx.Value(distrustKey{}) != nil) {
		budget = s.policy.Startup
		if dial := (*net.OpError)(nil); errors.As(err, &dial) && dial.Op == "dial" {
			budget = s.policy.Unreachable
		}
	}
	elapsed := time.Since(k.began)
	if elapsed >= budget {
		return fmt.Errorf("gave up after %s in %s: %w", english.Plural(k.failures+1, "try", "tries"), elapsed.Round(time.Second), err)
	}
	if isLimited && asked > budget {
		return fmt.Errorf("%w, which is past the limit of %s", err, budget)
	}
	if last := s.lastWarning.Load(); (elapsed > 2*s.policy.Stall || isLimited && asked > s.policy.Stall) && time.Since(time.Unix(last, 0)) > time.Minute && s.lastWarning.CompareAndSwap(last, time.Now().Unix()) {
		s.log.Warn(fmt.Sprintf("%s: %v; trying again for up to %s", s.URL(name), err, (budget - elapsed).Round(time.Second)))
	}
	longest := min(s.policy.FirstPause<<min(k.failures, 20), s.policy.MaxPause)
	k.failures++
	MeterOf(ctx).Retries.Add(1)
	routine.Sleep(ctx, min(max(longest/2+rand.N(longest/2+1), asked), budget-elapsed))
	return context.Cause(ctx)
}

func silence(limit time.Duration) error {
	return &store.Transient{Err: fmt.Errorf("no answer for %s", limit)}
}

// do repeats a call until it succeeds, fails for good or runs out of time. timeout bounds each try.
func (s *Store) do(ctx context.Context, name string, timeout time.Duration, call func(context.Context) error) error {
	k := streak{began: time.Now()}
	for {
		MeterOf(ctx).Requests.Add(1)
		limited, cancel := context.WithTimeout(ctx, timeout)
		err := call(limited)
		if err != nil && limited.Err() != nil {
			err = silence(timeout)
		}
		cancel()
		if err == nil {
			s.hasAnswered.Store(true)
			return nil
		}
		if err := s.pause(ctx, &k, name, err); err != nil {
			return err
		}
	}
}

// Stat implements store.Store.
func (s *Store) Stat(ctx context.Context, name string) (object store.Object, err error) {
	err = s.do(ctx, name, s.policy.Stall, func(ctx context.Context) (err error) {
		object, err = s.Store.Stat(ctx, name)
		return err
	})
	return object, err
}

// Put implements store.Store.
func (s *Store) Put(ctx context.Context, name string, data []byte) error {
	return s.do(ctx, name, s.timeoutFor(data), func(ctx context.Context) error { return s.Store.Put(ctx, name, data) })
}

// timeoutFor allows an upload 32 KiB a second, as its progress cannot be watched.
func (s *Store) timeoutFor(data []byte) time.Duration {
	return s.policy.Stall + time.Duration(len(data)>>15)*time.Second
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, name string) error {
	return s.do(ctx, name, s.policy.Stall, func(ctx context.Context) error { return s.Store.Delete(ctx, name) })
}

// Begin implements store.Store.
func (s *Store) Begin(ctx context.Context, name string) (store.Upload, error) {
	u := &upload{store: s, name: name}
	err := s.do(ctx, name, 2*s.policy.Stall, func(ctx context.Context) (err error) {
		u.inner, err = s.Store.Begin(ctx, name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return u, nil
}

type upload struct {
	store *Store
	name  string
	inner store.Upload
}

func (u *upload) Put(ctx context.Context, n int, data []byte) error {
	return u.store.do(ctx, u.name, u.store.timeoutFor(data), func(ctx context.Context) error { return u.inner.Put(ctx, n, data) })
}

// Commit can succeed and lose its reply. The next try then finds the upload gone, and fails with store.ErrNotFound.
func (u *upload) Commit(ctx context.Context) error {
	return u.store.do(ctx, u.name, commitTimeout, u.inner.Commit)
}

func (u *upload) Abort(ctx context.Context) error {
	return u.store.do(ctx, u.name, u.store.policy.Stall, u.inner.Abort)
}
