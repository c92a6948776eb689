package retry

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/store"
)

// These tests run on a fake clock, with the real limits.

var content = func() []byte {
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}()

// scripted serves content. Before each reply, and each 64 KiB of a body, it asks fault what happens.
type scripted struct {
	store.Store
	fault    func(ctx context.Context, request int, offset int64, inBody bool) error
	requests atomic.Int64
	version  string
}

func (*scripted) URL(name string) string { return name }

func (s *scripted) Get(ctx context.Context, name string, part store.Range) (io.ReadCloser, store.Object, error) {
	request, offset := int(s.requests.Add(1)), part.Offset
	if err := s.fault(ctx, request, offset, false); err != nil {
		return nil, store.Object{}, err
	}
	return io.NopCloser(readFunc(func(p []byte) (int, error) {
		if err := errors.Join(s.fault(ctx, request, offset, true), ctx.Err()); err != nil {
			return 0, err
		}
		n := copy(p[:min(len(p), 64<<10)], content[offset:])
		offset += int64(n)
		return n, nil
	})), store.Object{Name: name, Size: int64(len(content)), Version: s.version}, nil
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

func download(ctx context.Context, inner *scripted) (time.Duration, *Meter, error) {
	began, meter := time.Now(), &Meter{}
	body, _, err := Wrap(inner, slog.New(slog.DiscardHandler)).Get(WithMeter(ctx, meter), "x", store.Range{})
	if err == nil {
		defer body.Close()
		var data []byte
		if data, err = io.ReadAll(body); err == nil && !bytes.Equal(data, content) {
			err = errors.New("wrong bytes")
		}
	}
	return time.Since(began), meter, err
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func outage(length time.Duration) *scripted {
	over := time.Now().Add(length)
	return &scripted{fault: func(_ context.Context, _ int, offset int64, _ bool) error {
		if offset > 300000 && time.Now().Before(over) {
			return &store.Transient{Err: errors.New("down")}
		}
		return nil
	}}
}

func TestOutlastsAnOutageAndResumesFromTheByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, meter, err := download(t.Context(), outage(6*time.Minute))
		check.NoError(t, err)
		check.Equal(t, meter.Bytes.Load(), int64(len(content)))
		check.True(t, meter.Retries.Load() > 60 && meter.Retries.Load() < 160, "%d retries", meter.Retries.Load())

		took, _, err := download(t.Context(), outage(time.Hour))
		check.ErrorContains(t, err, "gave up", "down")
		check.Equal(t, took, Default.Budget)
	})
}

func TestFailsInSecondsAtStartUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		took, _, err := download(t.Context(), &scripted{fault: func(ctx context.Context, _ int, _ int64, _ bool) error { return hang(ctx) }})
		check.ErrorContains(t, err, "no answer")
		check.True(t, took < 20*time.Second, "took %s", took)
	})
}

func TestHonoursRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		took, _, err := download(t.Context(), &scripted{fault: func(_ context.Context, request int, _ int64, _ bool) error {
			if request == 1 {
				return &store.Transient{Err: errors.New("busy"), RetryAfter: 9 * time.Second}
			}
			return nil
		}})
		check.NoError(t, err)
		check.Equal(t, took, 9*time.Second)
	})
}

func TestEarlyEndIsResumedButNotIntoAnotherVersion(t *testing.T) {
	for _, changes := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			inner := &scripted{version: "old"}
			inner.fault = func(_ context.Context, request int, offset int64, _ bool) error {
				if request > 1 || offset == 0 {
					return nil
				}
				if changes {
					inner.version = "new"
				}
				return io.EOF
			}
			_, _, err := download(t.Context(), inner)
			check.True(t, errors.Is(err, store.ErrChanged) == changes && (changes || err == nil), "got %v", err)
		})
	}
}

func TestStallsAndStragglers(t *testing.T) {
	for name, test := range map[string]struct {
		slow   func(ctx context.Context, offset int64, inBody bool) error
		needed bool
		within time.Duration
	}{
		"stalled body":        {stallInBody, false, 10 * time.Second},
		"needed stalled body": {stallInBody, true, 3 * time.Second},
		"needed late reply":   {func(ctx context.Context, _ int64, _ bool) error { return hang(ctx) }, true, 3 * time.Second},
		"needed trickle": {func(ctx context.Context, offset int64, _ bool) error {
			if offset > 0 {
				select {
				case <-time.After(5 * time.Second):
				case <-ctx.Done():
				}
			}
			return nil
		}, true, 3 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			var needed atomic.Bool
			needed.Store(test.needed)
			inner := &scripted{fault: func(ctx context.Context, request int, offset int64, inBody bool) error {
				if request == 1 {
					return test.slow(ctx, offset, inBody)
				}
				return nil
			}}
			took, _, err := download(WithUrgency(t.Context(), &needed), inner)
			check.NoError(t, err)
			check.True(t, took < test.within && inner.requests.Load() == 2, "%s: %d requests in %s", name, inner.requests.Load(), took)
		})
	}
}

func stallInBody(ctx context.Context, offset int64, inBody bool) error {
	if inBody && offset > 1000 {
		return hang(ctx)
	}
	return nil
}

func TestAConsumerMayPauseForAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		inner := &scripted{fault: func(_ context.Context, request int, _ int64, _ bool) error {
			if request <= 3 && time.Since(began) > time.Minute {
				return &store.Transient{Err: errors.New("the server dropped an idle connection")}
			}
			return nil
		}}
		body, _, err := Wrap(inner, slog.New(slog.DiscardHandler)).Get(t.Context(), "x", store.Range{})
		check.NoError(t, err)
		defer body.Close()
		start := make([]byte, 100)
		_, err = io.ReadFull(body, start)
		check.NoError(t, err)
		time.Sleep(time.Hour)
		rest, err := io.ReadAll(body)
		check.NoError(t, err)
		check.True(t, bytes.Equal(append(start, rest...), content), "wrong bytes")
	})
}

func TestARateLimitIsWaitedOutEvenBeforeTheFirstAnswer(t *testing.T) {
	limitedFor := func(wait time.Duration) *scripted {
		return &scripted{fault: func(_ context.Context, request int, _ int64, _ bool) error {
			if request == 1 {
				return &store.Transient{Err: &httpx.RateLimited{Wait: wait}}
			}
			return nil
		}}
	}
	synctest.Test(t, func(t *testing.T) {
		took, meter, err := download(t.Context(), limitedFor(5*time.Minute))
		check.NoError(t, err)
		check.Equal(t, []any{took, meter.Requests.Load()}, []any{5 * time.Minute, int64(2)})
		took, _, err = download(t.Context(), limitedFor(time.Hour))
		check.ErrorContains(t, err, "pause of 1h0m0s", "limit of 10m0s")
		check.Equal(t, took, 0)
	})
}

func TestASilentBodyIsRacedAsSoonAsItIsFarLaterThanItsNeighbours(t *testing.T) {
	const neighbours = 20
	for _, test := range []struct {
		latency, want time.Duration
	}{
		{10 * time.Millisecond, 120 * time.Millisecond},
		{200 * time.Millisecond, 1000 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			inner := &scripted{fault: func(ctx context.Context, request int, offset int64, inBody bool) error {
				if !inBody {
					time.Sleep(test.latency)
				} else if request > neighbours && request%2 == 1 {
					return stallInBody(ctx, offset, inBody)
				}
				return nil
			}}
			s := Wrap(inner, slog.New(slog.DiscardHandler))
			timeOne := func() time.Duration {
				began := time.Now()
				body, _, err := s.Get(WithUrgency(t.Context(), &atomic.Bool{}), "x", store.Range{})
				check.NoError(t, err)
				defer body.Close()
				data, err := io.ReadAll(body)
				check.True(t, err == nil && bytes.Equal(data, content), "wrong bytes: %v", err)
				return time.Since(began)
			}
			for range neighbours {
				check.Equal(t, timeOne(), test.latency)
			}
			for range neighbours / raceCost {
				took := timeOne()
				check.True(t, took > test.want*99/100 && took < test.want*5/4, "took %s", took)
			}
			took := timeOne() // the credit is spent, so a store that is slow for all is not asked twice
			check.True(t, took > Default.Stall, "took %s", took)
		})
	}
}
