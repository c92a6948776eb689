package output

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/codec/libfiles"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/internal/sys/tuning"
	"github.com/shardctl/shardctl/tarshard"
)

// Env is what all the batches of a reader share.
type Env struct {
	Pool   *Pool
	Budget *tuning.Budget
	// Required are the fields without which a sample is bad before any output sees it.
	Required []string
	// KeepsStored is External's.
	KeepsStored bool
}

// Batch is a batch that is being made. Until CloseGaps or Arrange, row n of everything in it belongs to item n of its step.
type Batch struct {
	*Env
	supply.Step
	Samples []Sample
	// Faults has an entry for each item, which is nil for a good sample.
	Faults []error
	// Arrays, unless nil, collects each item's values that are numbers.
	Arrays  [][]NamedArray
	Tensors []*Tensor
	// Pending stands for the tensors of pictures that are added only once the batch is arranged.
	Pending map[string]HostRows
	// Damage is that of a chunk, even where every sample that this batch takes of it is sound.
	Damage error
	// Starved is how long the batch waited for bytes, and Arrived is when the last of those came.
	Starved time.Duration
	Arrived time.Time
	// Charge accounts for the memory of the samples' values.
	*Charge
	// Earlier, unless nil, is closed when all the batches before this one are complete.
	Earlier <-chan struct{}

	ctx        context.Context
	unreadable *atomic.Pointer[error]
	preread    int           // the rows that were loaded before the workers began
	held       []supply.Item // the step's, and those that were borrowed
}

// NewBatch takes over the step's items.
func NewBatch(ctx context.Context, env *Env, step supply.Step) *Batch {
	rows := len(step.Items) + step.Padding
	if step.IsFiller {
		rows--
	}
	return &Batch{
		Env: env, Step: step, Samples: make([]Sample, rows), Faults: make([]error, len(step.Items)), Charge: &Charge{},
		ctx: ctx, unreadable: new(atomic.Pointer[error]), held: slices.Clip(step.Items),
	}
}

// Single returns a batch of one loaded row, which shares its sample and takes its tensors from another pool. Free it with
// ReleaseTensors.
func (b *Batch) Single(row int, pool *Pool) *Batch {
	step := supply.Step{Start: b.Start, Items: []supply.Item{b.Items[row]}, Bucket: b.Bucket} // Err may be being set
	return &Batch{
		Env: &Env{Pool: pool, Budget: b.Budget}, Step: step, Samples: b.Samples[row : row+1], Faults: make([]error, 1), Charge: b.Charge,
		ctx: b.ctx, unreadable: b.unreadable, preread: 1,
	}
}

// NewStandIn returns a batch of padding for a step, to be made from a sample that has been loaded before. If the sample has no
// fields, the rows are blank.
func NewStandIn(ctx context.Context, env *Env, step supply.Step, rows int, sample *Sample, seed uint64) *Batch {
	step.Items, step.Padding, step.IsFiller = []supply.Item{{Seed: seed}}, rows, true
	b := NewBatch(ctx, env, step)
	b.held = nil
	b.Samples[0], b.preread = Clone(sample), 1
	if sample.Fields == nil {
		b.Faults[0] = ErrFiltered
	}
	return b
}

// Context ends when the batch is no longer wanted.
func (b *Batch) Context() context.Context { return b.ctx }

// IsStandIn reports whether the batch comes from NewStandIn, and so lies in no chunk.
func (b *Batch) IsStandIn() bool { return b.Items[0].Part == nil }

// Await waits for a row's bytes.
func (b *Batch) Await(row int) (err error) {
	if row < b.preread {
		return nil
	}
	part := b.Items[row].Part
	if part.IsDone() {
		err = part.Wait(b.ctx)
	} else {
		began := time.Now()
		err = part.Wait(b.ctx)
		b.Arrived = time.Now()
		b.Starved += b.Arrived.Sub(began)
	}
	if err == nil {
		err = b.Items[row].Match.Wait(b.ctx)
	}
	if err == nil && b.Damage == nil {
		b.Damage = part.Damage()
	}
	return err
}

// AwaitEarlier waits for the batches before this one, which may otherwise finish in any order.
func (b *Batch) AwaitEarlier() {
	if b.Earlier != nil {
		select {
		case <-b.Earlier:
		case <-b.ctx.Done():
		}
	}
}

// Load gives the samples of some rows their keys and fields. Await must have returned for those rows.
func (b *Batch) Load(from, to int) {
	from = min(max(from, b.preread), to)
	count := 0
	for _, item := range b.Items[from:to] {
		count += item.Part.Touch(item.Sample)
	}
	spare := make([]tarshard.Field, count) // one allocation serves all the samples
	for row := from; row < to; row++ {
		item, sample := b.Items[row], &b.Samples[row]
		key, fields, fault := item.Part.AppendFields(spare[:0], item.Sample)
		sample.Key, sample.Shard = key, item.Part.Shard.Name
		if fault != nil {
			b.Faults[row] = fault
			continue
		}
		sample.Fields, spare = slices.Clip(fields), spare[min(len(fields), len(spare)):]
		if err := cmp.Or(item.Part.Shard.RenumberClass(fields), item.Match.AddTo(&sample.Sample), Require(sample, b.Required)); err != nil {
			b.Fail(row, err)
		}
		if b.KeepsStored {
			sample.Stored = slices.Clone(sample.Fields)
		}
	}
}

// LoadWhole loads a row anew, with the fields that were not needed. Damage is the sample's fault, and any other error
// fails the batch.
func (b *Batch) LoadWhole(row int) error {
	whole, err := b.Items[row].Part.Whole(b.ctx, b.Items[row].Sample)
	if err == nil {
		b.reset(row, Sample{Sample: whole, Shard: b.Samples[row].Shard})
	} else if !errors.Is(err, catalog.ErrChecksum) {
		b.unreadable.CompareAndSwap(nil, &err)
	}
	return err
}

func (b *Batch) reset(row int, sample Sample) {
	b.Samples[row], b.Faults[row] = sample, nil
	if b.Arrays != nil {
		b.Arrays[row] = nil
	}
}

// Failure is the error of Reserve, LoadWhole, a joined copy or a missing library that fails the batch, once the workers are done.
func (b *Batch) Failure() error {
	if err := b.unreadable.Load(); err != nil {
		return *err
	}
	return b.refusal
}

// Require returns the fault of a sample that lacks one of the fields.
func Require(sample *Sample, fields []string) error {
	for _, name := range fields {
		if _, has := sample.Field(name); !has {
			return Missing(name)
		}
	}
	return nil
}

// Peek yields the sound samples and their rows, one by one as they arrive, for a Begin that must see one. If their bytes cannot be had
// it just ends, and Await reports that.
func (b *Batch) Peek() iter.Seq2[int, *Sample] {
	return func(yield func(int, *Sample) bool) {
		for row := 0; row < len(b.Items) && b.Await(row) == nil; row++ {
			b.Load(row, row+1)
			b.preread = max(b.preread, row+1)
			if b.Faults[row] == nil && !yield(row, &b.Samples[row]) {
				return
			}
		}
	}
}

// Fail makes a row's sample a bad one.
func (b *Batch) Fail(row int, err error) {
	sample := &b.Samples[row]
	b.Faults[row] = fmt.Errorf("%s: sample %q: %w", sample.Shard, sample.Key, err)
	if errors.Is(err, ErrFatal) || errors.Is(err, supply.ErrUnreadable) || errors.Is(err, libfiles.ErrMissing) {
		b.unreadable.CompareAndSwap(nil, new(b.Faults[row]))
	}
}

// Set gives a sample a value. If it stacks and is numbers, it also goes in a tensor.
func (b *Batch) Set(row int, name string, value any, stacks bool) {
	sample := &b.Samples[row]
	if sample.Values == nil {
		sample.Values = map[string]any{}
	}
	sample.Values[name] = value
	if b.Arrays == nil {
		return
	}
	laidOut, hasLayout := value.(LaidOut)
	if i := slices.IndexFunc(b.Arrays[row], func(a NamedArray) bool { return a.Name == name }); i >= 0 {
		if !hasLayout {
			laidOut.Layout = b.Arrays[row][i].Layout
		}
		b.Arrays[row] = slices.Delete(b.Arrays[row], i, i+1)
	}
	if array, ok := AsArray(value); ok && stacks {
		b.Arrays[row] = append(b.Arrays[row], NamedArray{Name: name, LaidOut: LaidOut{array, laidOut.Layout}})
	}
}

// SetAll is Set for values that stack, in the order of their names.
func (b *Batch) SetAll(row int, values map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		b.Set(row, name, values[name], true)
	}
}

// Unset takes a value away from a sample.
func (b *Batch) Unset(row int, name string) {
	b.Set(row, name, nil, false)
	delete(b.Samples[row].Values, name)
}

// Add gives the batch a tensor, and a plain buffer for it unless it has one.
func (b *Batch) Add(t *Tensor) (err error) {
	isTaken := b.Tensor(t.Name) != nil
	t.rows, t.RowBytes = cmp.Or(t.OwnRows, len(b.Samples)), cmp.Or(t.RowBytes, SizeOf(t.DType, t.RowShape))
	if t.Buffer == nil {
		if t.Buffer, err = b.Pool.get(t.RowBytes*t.rows*max(1, t.Views), !t.IsFixed); err != nil {
			return err
		}
	}
	b.Tensors = append(b.Tensors, t)
	if isTaken {
		return setting.Errorf("two tensors are named %q (leave one out with {fields})", t.Name)
	}
	return nil
}

// AddShaped adds a tensor that need not have a row for each sample. Row(0) is all of it.
func (b *Batch) AddShaped(name, dtype string, shape ...int) (*Tensor, error) {
	t := &Tensor{Name: name, DType: dtype, RowShape: shape, OwnRows: 1, IsWhole: true}
	return t, b.Add(t)
}

// HostRows are those of a tensor of pictures.
func (b *Batch) HostRows(name string) HostRows {
	if pending, isPending := b.Pending[name]; isPending {
		return pending
	}
	return b.Tensor(name)
}

// Tensor returns the tensor of that name, or nil.
func (b *Batch) Tensor(name string) *Tensor {
	if i := slices.IndexFunc(b.Tensors, func(t *Tensor) bool { return t.Name == name }); i >= 0 {
		return b.Tensors[i]
	}
	return nil
}

// Upload starts the tensors on their way to the device.
func (b *Batch) Upload() error {
	for _, t := range b.Tensors {
		if err := t.Upload(cmp.Or(t.OwnRows, len(b.Samples))); err != nil {
			return err
		}
		for row := 0; t.ReplacesField && row < len(b.Samples); row++ {
			size := len(t.Data) / len(b.Samples) / max(1, t.Views)
			ReplaceDecoded(&b.Samples[row], t.Data[row*size:][:size:size])
		}
	}
	return nil
}

// AddWhole uploads an array as a tensor of its own shape, which need not have a row for each sample. An earlier tensor
// loses that name, but stays, since samples may point into it.
func (b *Batch) AddWhole(name string, array Array) (err error) {
	if earlier := b.Tensor(name); earlier != nil {
		earlier.Name = ""
	}
	var t *Tensor
	if err = CheckArray(array); err == nil {
		t, err = b.AddShaped(name, array.DType, array.Shape...)
	}
	if err == nil {
		copy(t.Row(0), array.Data)
		err = t.Upload(1)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// AwaitUpload returns when the device has the tensors.
func (b *Batch) AwaitUpload() (total gpuupload.Transfer, err error) {
	for _, t := range b.Tensors {
		if err := t.Buffer.Wait(); err != nil {
			return total, err
		}
		transfer, err := t.Buffer.Uploaded()
		if err != nil {
			return total, err
		}
		total.Bytes, total.Time = total.Bytes+transfer.Bytes, total.Time+transfer.Time
	}
	return total, nil
}

// ReleaseSamples lets go of the chunks that the fields lie in, and takes the values out of the budget.
func (b *Batch) ReleaseSamples() {
	supply.Release(b.held)
	b.Items, b.held = nil, nil
	b.refund()
}

// Release frees all that the batch holds. Keys stay readable, and a late look at the fields finds none instead of
// another batch's.
func (b *Batch) Release() {
	b.ReleaseSamples()
	b.ReleaseTensors()
	for row := range b.Samples {
		b.Samples[row].Fields = nil
	}
}

// ReleaseTensors gives their memory back to the pool.
func (b *Batch) ReleaseTensors() {
	if len(b.Tensors) > 0 {
		b.Pool.keepAtLeast(len(b.Tensors) * int(b.Budget.InFlight()))
	}
	for _, t := range b.Tensors {
		t.Buffer.Release()
	}
	b.Tensors = nil
}
