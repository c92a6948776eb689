package pipeline

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// Batch is an output.Batch, and what it took to make it.
type Batch struct {
	*output.Batch
	Prepared any // by Config.Prepare, or nil
	// Bad holds the faults of the bad samples, and Filtered counts those that a filter turned away.
	Bad      []error
	Filtered int64
	Cache    output.Tally
	Uploaded gpuupload.Transfer
	Times    Times

	fillers output.Fillers
	working sync.WaitGroup
	mu      sync.Mutex // for Cache and Times, while workers add to them
	done    chan struct{}
	freed   func()
	next    *laterStep // until the batch is complete; nil for a stand-in

	good         int
	needsStandIn bool
	hasLeft      bool // its slot
}

// Times say where a batch's time went. reader.StageStats explains them.
type Times struct {
	Decoding, FetchBlocked, DecodeBlocked            time.Duration
	WaitedForFetch, WaitedForDecode, WaitedForUpload time.Duration
}

func (b *Batch) begin(outputs []output.Output) (err error) {
	b.fillers, err = output.Begin(outputs, b.Batch)
	return err
}

// fill runs the outputs on some rows.
func (b *Batch) fill(ctx context.Context, w *output.Worker, from, to int) {
	b.Load(from, to)
	for row := from; row < to && ctx.Err() == nil; row++ {
		if b.Faults[row] != nil {
			continue
		}
		// One odd file must not end a run that skips bad samples.
		if err := routine.Recover(func() error { return b.fillRow(w, row) }); err != nil {
			b.Fail(row, err)
		}
	}
}

func (b *Batch) fillRow(w *output.Worker, row int) error {
	err := b.fillers.Fill(w, row)
	if errors.Is(err, output.ErrNotFetched) {
		if err = b.LoadWhole(row); err == nil {
			err = b.fillers.Fill(w, row)
		}
	}
	return err
}

// finish closes the gaps that bad samples left, pads the batch, and starts its upload.
func (p *Pipeline) finish(b *Batch) error {
	if len(b.fillers) == 0 && p.ctx.Err() == nil { // no worker has seen it
		b.Load(0, len(b.Items))
	}
	if err := b.check(p.ctx); err != nil {
		return err
	}
	valid := 0
	for row := range b.Faults {
		if b.IsDelivered(row) && !b.IsFiller {
			valid++
		}
	}
	dropsPadding := p.DropsPadding || b.Gaps == supply.GapsClosedToNone || (b.Gaps == supply.GapsClosed && valid > 0)
	if valid < len(b.Samples) && !dropsPadding && b.mayBorrow() {
		b.countFaults()
		if err := p.borrow(b); err != nil {
			return err
		}
	}
	if err := b.fillers.Finish(); err != nil {
		return err
	}
	b.countFaults()
	b.good = b.Arrange(valid, dropsPadding, b.fillers.Moved)
	if b.IsFiller {
		b.Damage = nil
	}
	if err := b.fillers.Arranged(); err != nil {
		return err
	}
	return b.Upload()
}

// check follows the filling of rows.
func (b *Batch) check(ctx context.Context) error {
	if err := errors.Join(ctx.Err(), b.Failure()); err != nil {
		return err
	}
	return b.fillers.Check()
}

func (b *Batch) countFaults() {
	for row, fault := range b.Faults {
		switch {
		case fault == nil || b.IsFiller || errors.Is(fault, output.ErrVacant):
		case !errors.Is(fault, output.ErrFiltered):
			b.Bad = append(b.Bad, fault)
		case !b.Items[row].IsContinued:
			b.Filtered++
		}
	}
}

// standIn is a good sample as it is stored, and its seed.
type standIn struct {
	output.Sample
	seed uint64
}

// firstGood returns nil if the batch has no good sample, or if that cannot be read whole.
func (b *Batch) firstGood(ctx context.Context) *standIn {
	if b.good == 0 {
		return nil
	}
	item := b.Items[slices.Index(b.Faults, nil)]
	stored := output.NewBatch(ctx, b.Env, supply.Step{Items: []supply.Item{item}})
	stored.Load(0, 1)
	if item.Part.IsPartial(item.Sample) && stored.LoadWhole(0) != nil {
		return nil
	}
	return &standIn{output.Clone(&stored.Samples[0]), item.Seed}
}

// ReleaseSamples is output.Batch's, and lets the supply use the room.
func (b *Batch) ReleaseSamples() {
	b.Batch.ReleaseSamples()
	b.freed()
}

// Release is output.Batch's, and lets the supply use the room.
func (b *Batch) Release() {
	b.Batch.Release()
	b.freed()
}
