package retry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/store"
)

// Get implements store.Store. The body gives all the bytes of one version of the object, or a final error.
func (s *Store) Get(ctx context.Context, name string, part store.Range) (io.ReadCloser, store.Object, error) {
	b := &body{ctx: ctx, store: s, name: name, part: part, meter: MeterOf(ctx), opened: time.Now(), end: -1}
	b.offset.Store(part.Offset)
	b.streak.began = b.opened
	if needed, ok := ctx.Value(urgencyKey{}).(*atomic.Bool); ok {
		var watching context.Context
		watching, b.stopWatching = context.WithCancel(ctx)
		go b.watch(watching, needed)
	}
	if err := b.connect(); err != nil {
		_ = b.Close()
		return nil, store.Object{}, err
	}
	return b, b.object, nil
}

// RangeSupport is for httpx.SupportOf.
func (b *body) RangeSupport() httpx.RangeSupport { return httpx.SupportOf(b.current.reply) }

type body struct {
	ctx          context.Context
	store        *Store
	name         string
	meter        *Meter
	stopWatching context.CancelFunc

	offset   atomic.Int64 // of the next byte to deliver
	received atomic.Int64 // also what was passed over or came twice
	end      int64        // -1 while unknown
	object   store.Object
	streak   streak
	failure  error // came with the last bytes read

	opened         time.Time
	waitingSince   atomic.Int64 // from opened; 0 unless the network is what the caller waits for
	longestSilence time.Duration

	mu      sync.Mutex
	part    store.Range // its Version is pinned by the first reply
	current *attempt
	rival   *attempt // answered first, and takes over from current
	closed  bool
}

// attempt is one request.
type attempt struct {
	ctx      context.Context
	cancel   context.CancelFunc
	watchdog *time.Timer
	reply    io.ReadCloser
	object   store.Object
	offset   int64
}

func (b *body) newAttempt() *attempt {
	a := &attempt{offset: b.offset.Load()}
	a.ctx, a.cancel = context.WithCancel(b.ctx)
	a.watchdog = time.AfterFunc(b.store.policy.Stall, a.cancel)
	b.store.attempts.Add(1)
	return a
}

func (b *body) request(a *attempt) (err error) {
	b.mu.Lock()
	part := b.part
	b.mu.Unlock()
	if part.Length > 0 {
		part.Length -= a.offset - part.Offset
		if part.Length <= 0 {
			return io.EOF
		}
	}
	part.Offset = a.offset
	b.meter.Requests.Add(1)
	a.reply, a.object, err = b.store.Store.Get(a.ctx, b.name, part)
	a.watchdog.Stop()
	if err != nil && a.ctx.Err() != nil {
		return silence(b.store.policy.Stall)
	}
	return err
}

func (b *body) discard(a *attempt) {
	if a == nil {
		return
	}
	if a.reply != nil {
		_ = a.reply.Close()
	}
	a.cancel()
	a.watchdog.Stop()
	b.store.attempts.Add(-1)
}

// replace drops the current attempt for the rival, if there is one, or else for a new one.
func (b *body) replace() (next *attempt, isRival bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.discard(b.current)
	b.current, b.rival, isRival = b.rival, nil, b.rival != nil
	if !isRival {
		b.current = b.newAttempt()
	}
	return b.current, isRival
}

func (b *body) hasRival() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.rival != nil
}

// connect gets a reply that covers the next byte.
func (b *body) connect() error {
	b.beginWait()
	defer b.endWait()
	for {
		a, isRival := b.replace()
		if !isRival {
			if err := b.request(a); err != nil {
				if err := b.recoverFrom(err); err != nil {
					return err
				}
				continue
			}
		}
		b.store.hasAnswered.Store(true)
		return b.pin(a.object)
	}
}

// pin keeps later requests to the object that the first reply described.
func (b *body) pin(object store.Object) error {
	if b.object.Name != "" {
		if object.Version != b.object.Version || (object.Size != b.object.Size && min(object.Size, b.object.Size) >= 0) {
			return store.ErrChanged
		}
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.object, b.part.Version, b.end = object, object.Version, object.Size
	if wanted := b.part.Offset + b.part.Length; b.part.Length > 0 && (b.end < 0 || wanted < b.end) {
		b.end = wanted
	}
	return nil
}

func (b *body) recoverFrom(err error) error {
	if b.hasRival() {
		return nil
	}
	b.endWait() // a pause that the server may have asked for is not to be raced
	defer b.beginWait()
	return b.store.pause(b.ctx, &b.streak, b.name, err)
}

func (b *body) Read(p []byte) (int, error) {
	// The clock starts here, so that a caller who paused for an hour has the whole budget.
	b.streak.began = time.Now()
	for len(p) > 0 {
		if b.end >= 0 && b.offset.Load() >= b.end {
			return 0, io.EOF
		}
		if b.failure != nil {
			if b.end < 0 && errors.Is(b.failure, io.EOF) {
				return 0, io.EOF
			}
			if err := b.recoverFrom(&store.Transient{Err: fmt.Errorf("the reply broke off: %v", b.failure)}); err != nil { //nolint:errorlint // no caller may take it for the data's own end
				return 0, err
			}
			if err := b.connect(); err != nil {
				return 0, err
			}
		}
		var n int
		n, b.failure = b.readOnce(p)
		if n > 0 {
			b.streak.failures = 0
			return n, nil
		}
	}
	return 0, nil
}

func (b *body) readOnce(p []byte) (int, error) {
	a := b.current
	repeat := b.offset.Load() - a.offset // what a rival sends that its loser had already delivered
	if repeat > 0 {
		p = p[:min(repeat, int64(len(p)))]
	}
	b.beginWait()
	a.watchdog.Reset(b.store.policy.Stall)
	skipped := httpx.Skipped(a.reply)
	n, err := a.reply.Read(p)
	a.watchdog.Stop()
	b.endWait()

	a.offset += int64(n)
	received := int64(n) + httpx.Skipped(a.reply) - skipped
	b.received.Add(received)
	b.meter.Bytes.Add(received)
	Received.Add(received)
	b.store.bytes.Add(received)
	if err != nil && a.ctx.Err() != nil {
		err = silence(b.store.policy.Stall)
	}
	if repeat > 0 {
		return 0, err
	}
	if b.offset.Add(int64(n)) == b.end && n > 0 {
		b.store.silences.add(b.longestSilence)
	}
	return n, err
}

func (b *body) Close() error {
	if b.stopWatching != nil {
		b.stopWatching()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.discard(b.current)
	b.discard(b.rival)
	b.current, b.rival, b.closed = nil, nil, true
	return nil
}
