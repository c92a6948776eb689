package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/store"
)

const (
	// requestBytes is about what the reader asks for at once.
	requestBytes = 2 << 20
	// streamedShards is how many shards without an index the reader has open.
	streamedShards = 8
	// farRoundTrip is more than an object store takes to answer within its region.
	farRoundTrip = 25 * time.Millisecond
)

// request is a read of the store.
type request struct {
	place dataset.Place
	name  string
	part  store.Range
}

// measureStore adds the store's stage.
func (e *exam) measureStore(ctx context.Context) (err error) {
	first, connections := e.dataset.Shards[0], cmp.Or(e.Reader.Connections, defaultConnections)
	for _, shard := range e.dataset.Shards { // of a mix, a remote part is the one to know about
		if !first.Place.IsRemote() && shard.Place.IsRemote() {
			first = shard
		}
	}
	if err := e.measureRoundTrip(ctx, first.Place, first.Name); err != nil {
		return err
	}
	if !e.dataset.Indexed {
		connections = min(connections, streamedShards, len(e.dataset.Shards))
	}
	if e.Store.Rate, err = e.readShards(ctx, connections, e.dataset.Indexed); err != nil {
		return err
	}
	stage := Stage{Name: storeStage, Kind: e.storeKind(), Ceiling: e.Store.Rate / e.local.fetchedBytes, Counts: true}
	stage.Note = fmt.Sprintf("%s/s with %s at once", bytesText(e.Store.Rate), plural(connections, "read"))
	switch cached := e.cachedShare(); {
	case cached > 0.98:
		stage.Counts, stage.Note = false, stage.Note+"; not needed, as the cache has the data"
	case !e.Store.Remote && e.Fit.InRAM && e.Store.Rate > e.cores.asBytes[catalog.None]*e.local.sizes[catalog.None]*e.local.fetchedShare/2:
		stage.Counts, stage.Note = false, stage.Note+"; as fast as RAM, so it is up to the cores"
	case cached > 0.01:
		stage.Ceiling, stage.Note = stage.Ceiling/(1-cached), fmt.Sprintf("%s; the cache has %.0f%% of the data", stage.Note, 100*cached)
	}
	e.Stages = append(e.Stages, stage)
	return nil
}

func (e *exam) storeKind() Bottleneck {
	if e.Store.Remote {
		return Network
	}
	return Disk
}

// measureRoundTrip takes the quickest of a few requests, since the others were held up by something besides distance.
func (e *exam) measureRoundTrip(ctx context.Context, place dataset.Place, name string) error {
	const tries = 7
	e.Store.Remote = place.IsRemote()
	if !e.Store.Remote {
		return nil
	}
	quickest := time.Duration(math.MaxInt64)
	for try, began := 0, time.Now(); try < 2 || (try < tries && time.Since(began) < e.time(probeShare)); try++ {
		asked := time.Now()
		if _, err := place.Store.Stat(ctx, place.Path(name)); err != nil {
			return fmt.Errorf("%s: %w", place.URL(name), err)
		}
		quickest = min(quickest, time.Since(asked))
	}
	e.Store.RoundTrip, e.Store.LooksFar = quickest.Seconds(), quickest > farRoundTrip
	return nil
}

// readShards returns the bytes a second of reading anywhere in the shards, or only from their starts. As places are
// drawn from the whole dataset, the page cache helps as much as it would in training.
func (e *exam) readShards(ctx context.Context, connections int, anywhere bool) (float64, error) {
	return measureReadRate(ctx, connections, e.time(storeShare), func() request {
		shard := e.dataset.Shards[rand.IntN(len(e.dataset.Shards))]
		r := request{place: shard.Place, name: shard.Name}
		if anywhere && shard.Size > requestBytes {
			r.part = store.Range{Offset: rand.Int64N(shard.Size - requestBytes), Length: requestBytes}
		}
		return r
	})
}

// measureReadRate returns the bytes a second that so many connections read.
func measureReadRate(ctx context.Context, connections int, duration time.Duration, next func() request) (float64, error) {
	// The wait for the first byte must be a small part of the time, unless that would take too long.
	const firstByteTimes, maxExtra = 8, 5 * time.Second
	reading, stop := context.WithCancel(ctx)
	defer stop()
	group, reading := errgroup.WithContext(reading)
	var total atomic.Int64
	firstByte, began := make(chan struct{}), time.Now()
	arrived := sync.OnceFunc(func() { close(firstByte) })
	for range connections {
		group.Go(func() error {
			defer arrived()
			for buffer := make([]byte, 256<<10); reading.Err() == nil; {
				r := next()
				if err := r.read(reading, buffer, func(n int) { total.Add(int64(n)); arrived() }); err != nil && reading.Err() == nil {
					return fmt.Errorf("%s: %w", r.place.URL(r.name), err)
				}
			}
			return nil
		})
	}
	<-firstByte
	routine.Sleep(reading, max(duration, min(firstByteTimes*time.Since(began), maxExtra))-time.Since(began))
	rate := float64(max(1, total.Load())) / time.Since(began).Seconds()
	stop()
	return rate, cmp.Or(group.Wait(), ctx.Err())
}

func (r request) read(ctx context.Context, buffer []byte, count func(int)) error {
	body, _, err := r.place.Store.Get(ctx, r.place.Path(r.name), r.part)
	if err != nil {
		return err
	}
	defer body.Close()
	for err == nil {
		var n int
		n, err = body.Read(buffer)
		count(n)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
