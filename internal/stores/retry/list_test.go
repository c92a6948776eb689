package retry

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/store"
)

func listAll(t *testing.T, inner store.Store) (names []string) {
	for object, err := range Wrap(inner, slog.New(slog.DiscardHandler)).List(t.Context(), "") {
		check.NoError(t, err)
		names = append(names, object.Name)
	}
	return names
}

// slowPager has 50 pages of folders, and then two files out of order. Every tenth request fails.
type slowPager struct {
	scripted
	delay func(page int) time.Duration
}

func (s *slowPager) ListPage(ctx context.Context, _ string, _ bool, token string) ([]store.Object, string, error) {
	page, _ := strconv.Atoi(token)
	routine.Sleep(ctx, s.delay(page))
	switch request := s.requests.Add(1); {
	case ctx.Err() != nil:
		return nil, "", ctx.Err()
	case request%10 == 0:
		return nil, "", &store.Transient{Err: errors.New("busy")}
	case page < 50:
		return []store.Object{{Name: fmt.Sprint(page, "/")}}, strconv.Itoa(page + 1), nil
	}
	return []store.Object{{Name: "b.tar"}, {Name: "a.tar"}}, "", nil
}

func TestALongSlowListingRepeatsOnlyThePagesThatFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := &slowPager{delay: func(page int) time.Duration { return time.Duration(9+page) * time.Second }}
		check.Equal(t, listAll(t, inner), []string{"b.tar", "a.tar"})
		check.True(t, inner.requests.Load() < 62, "%d requests", inner.requests.Load())
	})
}

// shuffled breaks off its first listing, and gives the second in another order.
type shuffled struct{ scripted }

func (s *shuffled) List(context.Context, string) iter.Seq2[store.Object, error] {
	return func(yield func(store.Object, error) bool) {
		if s.requests.Add(1) == 1 {
			_ = yield(store.Object{Name: "b"}, nil) && yield(store.Object{}, &store.Transient{Err: errors.New("cut")})
			return
		}
		_ = yield(store.Object{Name: "c"}, nil) && yield(store.Object{Name: "a"}, nil) && yield(store.Object{Name: "b"}, nil)
	}
}

func TestAListingWithoutPagesLosesAndRepeatsNothing(t *testing.T) {
	check.Equal(t, listAll(t, &shuffled{}), []string{"c", "a", "b"})
}
