package fetch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/tarshard"
)

// Purpose says what a part is loaded for.
type Purpose int

const (
	// ForSamples holds samples in memory.
	ForSamples Purpose = iota
	// ForOneSample holds one sample, which is too small to be worth a cache entry.
	ForOneSample
	// ForCache puts the chunk in the cache, if it has room, and holds nothing.
	ForCache
	// ForCopy holds the chunk as it is stored.
	ForCopy
)

// Want describes a part.
type Want struct {
	Shard   *dataset.Shard
	Chunk   int
	Purpose Purpose
	// Samples are places within the chunk, in ascending order. nil means all.
	Samples []int32
	// Exact asks that adjacent samples be fetched by themselves, even where they are most of the chunk.
	Exact bool
	// SkipsGaps asks the same of samples that lie apart, since the others are fetched at another time or by another rank.
	SkipsGaps bool
	// Needs, unless nil, may leave more fields out.
	Needs Needs
	// After, unless nil, is a part of the same chunk, ForCache, that was started earlier and must be done first.
	After *Part
}

// Part is a loaded chunk: its wanted samples, in memory or on their way. Whoever holds one must Release it.
type Part struct {
	Want
	fetcher *Fetcher
	refs    atomic.Int32
	charge  int64 // its share of Fetcher.held
	done    chan struct{}
	isDone  atomic.Bool  // cheaper to ask, for each sample
	needed  *atomic.Bool // somebody waits for its load

	attaching  sync.Once
	attachment Attachment

	// These are set before done is closed.
	err          error
	damage       error           // the bytes failed their checksum, so each sample must pass its own
	table        *catalog.Table  // its offsets are into data
	first        int32           // the place of the table's first sample in the chunk
	faults       map[int32]error // of samples that were bad as they were made
	data         []byte
	place        catalog.Chunk
	isPartial    []bool // by the place in the chunk, unless all the samples are whole
	encodedTable []byte // of a part ForCache
}

// EstimatedBytes is roughly the memory that the part will hold.
func (w Want) EstimatedBytes() int64 {
	if w.Purpose == ForCache || w.Shard.Samples <= 0 {
		return 0
	}
	samples := w.Shard.SamplesIn(w.Chunk)
	if w.Samples != nil {
		samples = len(w.Samples)
	}
	return w.Shard.TarSize / w.Shard.Samples * int64(samples)
}

func (f *Fetcher) newPart(want Want) *Part {
	p := &Part{Want: want, fetcher: f, done: make(chan struct{})}
	p.refs.Store(1)
	return p
}

// newLoads returns parts that are held by the caller and by their loader, and a context that tells if one is waited for.
func (f *Fetcher) newLoads(ctx context.Context, wants []Want) ([]*Part, context.Context) {
	parts, needed := make([]*Part, len(wants)), &atomic.Bool{}
	for i, want := range wants {
		parts[i] = f.newPart(want)
		parts[i].needed = needed
		parts[i].setCharge(want.EstimatedBytes())
		parts[i].Retain()
	}
	return parts, retry.WithUrgency(ctx, needed)
}

func (p *Part) setCharge(bytes int64) {
	p.fetcher.held.Add(bytes - p.charge)
	p.charge = bytes
}

// chargeForContent counts the table twice, since the collector lets Go's heap grow to twice what is in use.
func (p *Part) chargeForContent() {
	const partBytes = 640
	table := 0
	if p.table != nil {
		table = p.table.Bytes()
	}
	p.setCharge(int64(cap(p.data) + 2*(table+len(p.encodedTable)+partBytes)))
}

// Attachment is something that lives as long as a part.
type Attachment interface{ Detach() }

// Attached returns the part's attachment, which the first call creates.
func (p *Part) Attached(create func() Attachment) Attachment {
	p.attaching.Do(func() { p.attachment = create() })
	return p.attachment
}

// Retain adds a holder.
func (p *Part) Retain() { p.refs.Add(1) }

// Release frees the part once nobody holds it.
func (p *Part) Release() {
	if p.refs.Add(-1) == 0 {
		if p.attachment != nil {
			p.attachment.Detach()
		}
		p.fetcher.buffers.Put(p.data)
		p.data, p.table = nil, nil
		p.setCharge(0)
	}
}

// IsDone reports whether loading has ended. Like Wait, it may be called after Release.
func (p *Part) IsDone() bool { return p.isDone.Load() }

func (p *Part) markDone() {
	p.isDone.Store(true)
	close(p.done)
}

// complete ends the loading, and the loader's hold on the part.
func (p *Part) complete(err error) {
	p.err = err
	p.chargeForContent()
	p.markDone()
	p.Release()
}

// checkMemory refuses a chunk that the whole budget cannot hold. Chunks have equal numbers of samples, so one with a
// few huge samples can be far larger than the average that the budget was planned for.
func (p *Part) checkMemory(size int64) error {
	if memory := p.fetcher.config.Memory; memory > 0 && size > max(memory, largeBytes) {
		return tooLarge(memory, size, size*5/2, fmt.Sprintf("%s: chunk %d", p.Shard.Name, p.Chunk))
	}
	return nil
}

// Wait returns once the part is loaded, or with the reason that it could not be.
func (p *Part) Wait(ctx context.Context) error {
	if p.IsDone() {
		return p.err
	}
	for waited := p; waited != nil; waited = waited.After {
		waited.needed.Store(true)
	}
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Outcome waits for the load without making it urgent, and returns its error or its damage.
func (p *Part) Outcome() error {
	<-p.done
	return cmp.Or(p.err, p.damage)
}

// Damage is not nil if the loaded bytes failed their checksum every time. Sound samples can still be had.
func (p *Part) Damage() error { return p.damage }

// Len is the number of samples in the chunk.
func (p *Part) Len() int {
	if p.table == nil {
		return 0
	}
	return p.table.Len()
}

// Sample returns a wanted sample of a loaded part, and the bytes that its members' offsets point into. An error is
// this sample's alone.
func (p *Part) Sample(n int32) (catalog.Sample, []byte, error) {
	sample := p.table.Sample(int(n - p.first))
	if err := p.fault(n); err != nil {
		return sample, nil, err
	}
	return sample, p.data, nil
}

// AppendFields is Sample without an allocation. The fields point into the part.
func (p *Part) AppendFields(fields []tarshard.Field, n int32) (key string, _ []tarshard.Field, err error) {
	key, members := p.table.At(int(n - p.first))
	if err := p.fault(n); err != nil {
		return key, fields, err
	}
	for i := range members {
		fields = append(fields, tarshard.Field{Name: p.table.Field(&members[i]), Data: members[i].In(p.data)})
	}
	return key, fields, nil
}

func (p *Part) setFault(n int32, err error) {
	if p.faults == nil {
		p.faults = map[int32]error{}
	}
	p.faults[n] = err
}

func (p *Part) fault(n int32) error {
	if p.damage != nil {
		if key, members := p.table.At(int(n - p.first)); p.data == nil || !areSound(members, p.data) {
			return fmt.Errorf("%s: sample %q: %w", p.Shard.Name, key, errDamaged)
		}
	}
	return p.faults[n]
}

// Touch counts a sample's fields, or gives 0 if the part is not loaded yet. Call it for a whole batch before
// AppendFields: it brings the samples' table rows into the processor's cache, and in a tight loop those misses overlap.
func (p *Part) Touch(n int32) int {
	if !p.IsDone() || p.err != nil {
		return 0
	}
	_, members := p.table.At(int(n - p.first))
	if len(members) == 0 || members[0].Offset|members[len(members)-1].Size < 0 { // never true; it keeps the compiler from dropping the reads
		return 0
	}
	return len(members)
}

func areSound(members []catalog.Place, data []byte) bool {
	return !slices.ContainsFunc(members, func(member catalog.Place) bool { return catalog.Checksum(0, member.In(data)) != member.CRC })
}

var errDamaged = fmt.Errorf("%w: the shard is damaged, or has changed since it was indexed", catalog.ErrChecksum)

// Stored returns the bytes of a part loaded ForCopy, and where in the shard they begin.
func (p *Part) Stored() (data []byte, offset int64) { return p.data, p.place.Offset }

// Size is the memory that a loaded part holds.
func (p *Part) Size() int64 { return p.charge }
