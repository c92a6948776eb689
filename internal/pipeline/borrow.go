package pipeline

import (
	"iter"
	"sync"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/supply"
)

// A batch is padded with samples that its rank takes next. A copy of one of its own would be a false negative for a
// contrastive loss. Samples of earlier steps would not do either, since a resumed run lacks them.

// lookahead is how many steps a batch may borrow from. They are planned even where memory is short.
const lookahead = 2

// laterStep is a step that may not have been planned yet. Its items last until the batches before it are complete.
type laterStep struct {
	number int64 // among those that the flow has sent
	sent   chan struct{}
	supply.Step
	next *laterStep
}

func newLaterStep(number int64) *laterStep {
	return &laterStep{number: number, sent: make(chan struct{})}
}

// mayBorrow is false for a lone row of padding, and where another step's sample could exceed a budget.
func (b *Batch) mayBorrow() bool {
	return b.next != nil && b.Gaps == supply.GapsFilled && (!b.IsFiller || len(b.Samples) > 1)
}

// borrow fills the batch's vacant rows, as far as the next steps have good samples for them.
func (p *Pipeline) borrow(b *Batch) error {
	keys := map[string]bool{}
	for row := range b.Items {
		keys[b.Samples[row].Key] = true
	}
	candidates, stop := iter.Pull(p.candidates(b, keys))
	defer stop()
	from := b.CloseGaps(b.fillers.Moved)
	if b.IsFiller { // its one sample may be in any rank's batch
		from = 0
	}
	for {
		to := from
		for ; to < len(b.Samples); to++ {
			item, exists := candidates()
			if !exists {
				break
			}
			b.Borrow(to, item)
		}
		if to == from {
			return p.ctx.Err()
		}
		p.fillBorrowed(b, from, to)
		if err := b.check(p.ctx); err != nil {
			return err
		}
		from = b.CloseGaps(b.fillers.Moved)
	}
}

// candidates yields the items of the next steps that no rank has in the batch's own. It ends at a failure, which is for
// the later batch to report.
func (p *Pipeline) candidates(b *Batch, keys map[string]bool) iter.Seq[supply.Item] {
	return func(yield func(supply.Item) bool) {
		var ofAllRanks map[supply.SampleID]bool
		for step := b.next; step.number < b.next.number+lookahead && p.flow.awaitStep(step) && step.Err == nil; step = step.next {
			if step.Start.Data.Epoch != b.Start.Data.Epoch && b.OfAllRanks != nil && ofAllRanks == nil { // only another pass repeats samples
				ofAllRanks = b.OfAllRanks()
			}
			for i := 0; i < len(step.Items) && !step.IsFiller; i++ {
				item := step.Items[i]
				if item.Part.Wait(p.ctx) != nil || item.Match.Wait(p.ctx) != nil {
					return
				}
				key, _, fault := item.Part.AppendFields(nil, item.Sample)
				if fault != nil || keys[key] || ofAllRanks[item.ID()] {
					continue
				}
				keys[key] = true
				if !yield(item) {
					return
				}
			}
		}
	}
}

// fillBorrowed does not queue for the pool's workers, which may all be waiting for this batch to free its memory.
func (p *Pipeline) fillBorrowed(b *Batch, from, to int) {
	const rowsEach = 4
	var working sync.WaitGroup
	var taken atomic.Int64
	for range min(1+(to-from)/rowsEach, max(1, p.workers.count())) {
		working.Add(1)
		p.run(func() {
			defer working.Done()
			w, isIdle := p.idleWorkers.Get().(*output.Worker)
			if !isIdle {
				w = new(output.Worker)
			}
			defer p.idleWorkers.Put(w)
			for row := from + int(taken.Add(1)) - 1; row < to; row = from + int(taken.Add(1)) - 1 {
				b.fill(p.ctx, w, row, row+1)
			}
		})
	}
	working.Wait()
}
