package pipeline

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/tuning"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

type fullLink struct{ held atomic.Int64 }

func (l *fullLink) Held() int64      { return l.held.Load() }
func (*fullLink) IsRemote() bool     { return false }
func (*fullLink) SetConnections(int) {}

// supplied starts a supply of steps of 100 bytes, with 5 in an epoch, and returns a function that counts those sent.
func supplied(t *testing.T, link Link, readAhead, lastEpoch int64) (*flow, func() int) {
	ctx, stop := context.WithCancel(t.Context())
	t.Cleanup(stop)
	f := newFlow(ctx, link, &tuning.Budget{Prefetch: 2, Chunks: 1000}, &Meters{}, supply.Position{})
	f.lastEpoch = lastEpoch
	f.readAhead.Store(readAhead)
	go func() {
		for number := int64(0); ; number++ {
			at := supply.Position{Epoch: number / 5, Step: number % 5}
			if _, ok := f.AwaitEpoch(at.Epoch); !ok || !f.AwaitRoom(100) || !f.Send(supply.Step{Start: at, Bytes: 100}) {
				return
			}
		}
	}()
	return f, func() int { synctest.Wait(); return len(f.steps) }
}

func TestTheSupplyKeepsToItsReadAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, sent := supplied(t, &fullLink{}, 200, -1)
		check.Equal(t, sent(), 1) // nothing competes with the first batch
		f.begin()
		check.Equal(t, sent(), 4)
		f.consumed()
		check.Equal(t, sent(), 5)
	})
}

func TestTheSupplyRunsOneEpochAheadAndNotPastTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, sent := supplied(t, &fullLink{}, 1<<30, 2)
		f.begin()
		for epoch, want := range []int{10, 15, 15} {
			f.ask(int64(epoch))
			check.Equal(t, sent(), want)
		}
	})
}

func TestFullMemoryAdmitsOnlyWhatTheNextBatchNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := &fullLink{}
		link.held.Store(1000)
		f, sent := supplied(t, link, 1<<30, -1)
		f.begin()
		check.Equal(t, sent(), 1)
		check.True(t, f.awaitStep((<-f.steps).next), "a batch could not borrow its padding")
		check.Equal(t, sent(), 1)
		link.held.Store(0)
		f.wake()
		check.Equal(t, sent(), 9)
	})
}
