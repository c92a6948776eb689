package output

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/semaphore"

	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/tuning"
)

// chargeEvery is how much a worker may allocate between two reports, so that small values cost no lock.
const chargeEvery = 64 << 10

// Allowance bounds the memory of parsed values, which can be thousands of times that of their fields. The batch that
// the consumer needs next may always go on, or the run would hang. Later ones wait while there is no room.
type Allowance struct {
	mu   routine.Watched
	held int64
	due  int64 // the number of the batch that the consumer needs next

	decoders *semaphore.Weighted
}

// NewAllowance returns an empty one.
func NewAllowance(budget *tuning.Budget) *Allowance {
	return &Allowance{decoders: semaphore.NewWeighted(budget.Decoders)}
}

// SetDue lets the batches up to that number go on.
func (a *Allowance) SetDue(number int64) { a.mu.Change(func() { a.due = max(a.due, number) }) }

// Charge is one batch's share of an Allowance.
type Charge struct {
	Allowance *Allowance
	// Number counts the batches in the order in which the consumer takes them.
	Number int64

	bytes   int64
	refusal error
}

// Two batches are alive at once, and Go's collector lets the heap grow to twice what is alive.
const copies = 4

// MostValueBytes is what the values of a batch may take together.
func (b *Batch) MostValueBytes() int64 { return b.Budget.Ceiling / copies }

const leaveOut = "leave such samples out with {where} or {on-error skip}"

// CheckFits returns the fault of a sample with a value that no batch could hold.
func (b *Batch) CheckFits(bytes int64) error {
	if bytes > b.MostValueBytes() {
		return Mismatch{b.Budget.TooSmall(copies*bytes, "a value of "+humanize.IBytes(uint64(bytes)), leaveOut)}
	}
	return nil
}

// CheckTensorFits refuses a tensor that the budget could not hold twice. what describes its rows.
func (b *Batch) CheckTensorFits(bytes int64, what string) error {
	if bytes > b.Budget.Ceiling {
		return b.Budget.TooSmall(2*bytes, "two batches of "+what, "lower {batch}")
	}
	return nil
}

// Reserve is called before so many bytes are allocated for a row's values. Its error fails the whole batch.
func (b *Batch) Reserve(w *Worker, row int, bytes int64) error {
	w.uncharged += bytes
	if w.uncharged < chargeEvery {
		return nil
	}
	bytes, w.uncharged = w.uncharged, 0
	a := b.Allowance
	a.mu.Lock()
	defer a.mu.Unlock()
	_ = a.mu.Await(b.ctx, func() bool { return b.Number <= a.due || a.held+bytes <= b.Budget.Memory/8 }) // the batch fails by itself
	if b.refusal == nil && b.bytes+bytes > b.MostValueBytes() {
		whole := max(b.bytes+bytes, (b.bytes+bytes)/int64(row+1)*int64(len(b.Items)))
		what := fmt.Sprintf("batches whose fields decode to about %s (sample %q of %s)", humanize.IBytes(uint64(whole)), b.Samples[row].Key, b.Samples[row].Shard)
		b.refusal = b.Budget.TooSmall(copies*whole, what, "lower {batch}")
	}
	if b.refusal == nil {
		a.held, b.bytes = a.held+bytes, b.bytes+bytes
	}
	return b.refusal
}

// AwaitRoomForPadding holds back a batch whose padding is far more than was planned, until the consumer needs it.
func (b *Batch) AwaitRoomForPadding(bytes int64) {
	a := b.Allowance
	a.mu.Lock()
	defer a.mu.Unlock()
	_ = a.mu.Await(b.ctx, func() bool { return b.Number <= a.due || bytes <= b.Budget.Ceiling/16 }) // the batch fails by itself
}

// Room is a decoder's share of the memory, while it works on one sample.
type Room struct {
	batch *Batch
	bytes int64
}

// NewRoom returns an empty room. Its holder must not call Reserve, which may wait for a batch that waits for the room.
func (b *Batch) NewRoom() *Room { return &Room{batch: b} }

// Resize waits until so many bytes are free. A size that could never be is the sample's fault.
func (r *Room) Resize(bytes int64) error {
	r.Release() // two holders must not wait for each other
	budget := r.batch.Budget
	if bytes > budget.Decoders {
		return Mismatch{budget.TooSmall(budget.Ceiling+2*(bytes-budget.Decoders), "a decoder of "+humanize.IBytes(uint64(bytes)), leaveOut)}
	}
	err := r.batch.Allowance.decoders.Acquire(r.batch.ctx, bytes)
	if err == nil {
		r.bytes = bytes
	}
	return err
}

// Release empties the room.
func (r *Room) Release() {
	r.batch.Allowance.decoders.Release(r.bytes)
	r.bytes = 0
}

func (c *Charge) refund() {
	if a := c.Allowance; c.bytes > 0 {
		a.mu.Change(func() { a.held, c.bytes = a.held-c.bytes, 0 })
	}
}
