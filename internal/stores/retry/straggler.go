package retry

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

type urgencyKey struct{}

// WithUrgency has a body raced on a new connection if it falls silent for far longer than its neighbours did, or if it
// is slow while needed is true.
func WithUrgency(ctx context.Context, needed *atomic.Bool) context.Context {
	return context.WithValue(ctx, urgencyKey{}, needed)
}

// silences holds the longest silence of each of a store's latest bodies.
type silences struct {
	mu      sync.Mutex
	latest  [32]time.Duration
	count   int
	typical atomic.Int64 // 0 until there are enough
	// credit is earned by each body and spent by each early race, so that a store which slows down for all does not get
	// twice the requests.
	credit int
}

const raceCost, mostCredit = 10, 100

func (s *silences) add(longest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest[s.count%len(s.latest)], s.credit = longest, min(s.credit+1, mostCredit)
	s.count++
	if s.count >= len(s.latest)/2 {
		sorted := slices.Sorted(slices.Values(s.latest[:min(s.count, len(s.latest))]))
		s.typical.Store(int64(max(1, sorted[len(sorted)*3/4])))
	}
}

// limit is the silence that is far longer than usual.
func (s *silences) limit(policy Policy) (_ time.Duration, isKnown bool) {
	typical := time.Duration(s.typical.Load())
	return max(policy.LeastSilence, 3*typical), typical > 0
}

func (s *silences) spendCredit() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.credit < raceCost {
		return false
	}
	s.credit -= raceCost
	return true
}

// beginWait says that the caller now waits for the network.
func (b *body) beginWait() { b.waitingSince.Store(int64(max(1, time.Since(b.opened)))) }

func (b *body) endWait() {
	b.longestSilence = max(b.longestSilence, b.silence())
	b.waitingSince.Store(0)
}

// silence is how long the caller has waited for the network, or 0.
func (b *body) silence() time.Duration {
	if since := b.waitingSince.Load(); since > 0 {
		return time.Since(b.opened) - time.Duration(since)
	}
	return 0
}

// watch races the body when it has fallen silent, or when it is needed and is slow.
func (b *body) watch(ctx context.Context, needed *atomic.Bool) {
	const crawl = 256 << 10
	s := b.store
	period, began, mine, all := s.policy.Straggle, time.Now(), b.received.Load(), s.bytes.Load()
	for hasRaced := false; ; {
		limit, isKnown := s.silences.limit(s.policy)
		select {
		case <-time.After(min(max(limit-b.silence(), limit/4), period-time.Since(began))):
		case <-ctx.Done():
			return
		}
		if !hasRaced && isKnown && b.silence() >= limit && s.silences.spendCredit() {
			hasRaced = true
			b.race()
		}
		if time.Since(began) < period {
			continue
		}
		// It is slow if it is far behind the others, or crawls with no others to compare.
		myGain, allGain := b.received.Load()-mine, s.bytes.Load()-all
		if needed.Load() && b.silence() > 0 && (8*myGain*s.attempts.Load() < allGain || allGain < crawl) {
			b.race()
			period *= 2
		}
		began, mine, all = time.Now(), b.received.Load(), s.bytes.Load()
	}
}

// race asks for the rest of the body again. The new request takes over once it has a reply.
func (b *body) race() {
	rival := b.newAttempt()
	b.meter.Retries.Add(1)
	err := b.request(rival)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil || b.closed || b.rival != nil || b.current == nil {
		b.discard(rival)
		return
	}
	b.rival = rival
	b.current.cancel()
}
