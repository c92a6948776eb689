package reader

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/output/decoded"
	"github.com/shardctl/shardctl/localcache"
)

// leastTableBytes is the room for a chunk's small results, however small the chunk.
const leastTableBytes = 512 << 10

// keeper is the decoded cache: the steps that it stands in for, and where their results lie.
type keeper struct {
	*decoded.Store
	steps *decode.Steps // nil where pictures are not kept
	// The recipes say all that decides a result but its input. Each is empty where there is nothing to keep.
	pictureRecipe, stageRecipe string
	groups                     map[*dataset.Shard]keptGroups
	// unfetched is what this node has yet to put in the cache of the shards themselves.
	unfetched    atomic.Int64
	hasAnnounced bool
}

type keptGroups struct{ pictures, stages string }

// newKeeper returns nil where nothing is to be kept.
func (r *Reader) newKeeper() (*keeper, error) {
	if !r.opts.CacheDecoded {
		if r.opts.DecodedMemory > 0 {
			return nil, errors.New("--decoded-memory is the budget of --cache-decoded, so add that")
		}
		return nil, nil
	}
	k := &keeper{groups: map[*dataset.Shard]keptGroups{}}
	for i, s := range r.stages {
		if s.kind == deterministic {
			k.stageRecipe += fmt.Sprintf("stage %d: %q (%v) to %q (%v), version %q; ", i, s.from, s.in, s.to, s.out, s.version)
		}
	}
	refusal := errors.New("--cache-decoded has nothing to keep: it needs --image, or a deterministic stage")
	if r.imaging != nil {
		if k.steps, refusal = r.imaging.steps.Split(); refusal == nil {
			k.pictureRecipe = k.steps.String()
		} else if k.stageRecipe != "" {
			r.opts.Logger.Warn(fmt.Sprintf("only the stages' results are cached: %v", refusal))
		}
	}
	if k.pictureRecipe+k.stageRecipe == "" {
		return nil, refusal
	}
	if r.opts.CacheDir == CacheOff && r.opts.DecodedMemory == 0 {
		return nil, errors.New("--cache-decoded needs a cache, or --decoded-memory SIZE")
	}
	return k, nil
}

func (r *Reader) openKeeper() error {
	k, cache := r.keeper, r.fetcher.Cache()
	switch {
	case r.opts.DecodedMemory > 0:
		k.Store, cache = decoded.InMemory(r.opts.DecodedMemory, r.opts.Logger), nil
	case cache == nil:
		return errors.New("--cache-decoded needs --cache DIR, or --decoded-memory SIZE")
	default:
		k.Store = decoded.OnDisk(cache, k.unfetched.Load, r.opts.Logger)
	}
	decoder := ""
	if k.steps != nil {
		decoder = decode.Identity()
	}
	for _, d := range r.datasets {
		pictures := localcache.Dataset{Source: fmt.Sprintf("%s (decoded: %s)", d.Source.Name, k.pictureRecipe), Version: decoded.Group(d.Version(), decoder)}
		stages := localcache.Dataset{Source: fmt.Sprintf("%s (decoded: %s)", d.Source.Name, k.stageRecipe), Version: d.Version()}
		for _, shard := range d.Shards {
			groups := keptGroups{decoded.Group(shard.ID(), k.pictureRecipe+"; "+decoder), decoded.Group(shard.ID(), k.stageRecipe)}
			k.groups[shard], pictures.Groups, stages.Groups = groups, append(pictures.Groups, groups.pictures), append(stages.Groups, groups.stages)
		}
		for record, recipe := range map[*localcache.Dataset]string{&pictures: k.pictureRecipe, &stages: k.stageRecipe} {
			if cache != nil && recipe != "" {
				_ = cache.Use(*record) // it has warned, and reading goes on without it
			}
		}
	}
	return nil
}

// keptPicture returns the result of the kept steps, from the cache or else made now. It is nil where there is none, and
// decoding the picture then tells what is wrong with it, exactly as without a cache.
func (w *worker) keptPicture(item item, data []byte) ([]byte, decode.Shape) {
	k := w.reader.keeper
	if k == nil || k.steps == nil {
		return nil, decode.Shape{}
	}
	shape, err := k.steps.ShapeOf(data)
	if err != nil {
		return nil, shape
	}
	key, size := decoded.SampleKey(k.groups[item.part.Shard].pictures, item.part.Chunk, item.sample, decoded.OriginOf(0, "", data)), k.steps.Bytes(shape)
	w.tally.keptBytes += int64(size)
	if kept := w.read(key); len(kept) == size {
		w.tally.keptHits++
		return kept, shape
	}
	w.tally.keptMisses++
	if w.scratch = slices.Grow(w.scratch[:0], size+decoded.TrailerBytes)[:size]; w.decoder.Keep(w.scratch, shape, data) != nil {
		return nil, shape
	}
	k.Put(key, w.scratch)
	return w.scratch, shape
}

func (w *worker) read(key localcache.Key) []byte {
	began := time.Now()
	entry := w.reader.keeper.Get(key, &w.scratch)
	w.tally.reading += time.Since(began)
	return entry
}

// keptResult is run's result, from the cache where the stage is deterministic. Small results share an entry with the
// rest of their chunk's.
func (w *worker) keptResult(b *builder, row, number int, run func() (any, error)) (any, error) {
	r, item := w.reader, b.plan.items[row]
	k, stage := r.keeper, &r.stages[number]
	field, data, has := b.batch.Samples[row].fieldOf(stage.field)
	if k == nil || stage.kind != deterministic || !has {
		return run()
	}
	group, origin := k.groups[item.part.Shard].stages, decoded.OriginOf(number, field, data)
	var table *decoded.Table
	var encoded []byte
	if !r.budget.bySample {
		table = item.part.Attached(func() fetch.Attachment {
			return k.Attach(group, item.part.Chunk, max(leastTableBytes, item.part.Size()), r.fetcher.Charge)
		}).(*decoded.Table)
		encoded = table.Get(origin)
	}
	key := func() localcache.Key { return decoded.SampleKey(group, item.part.Chunk, item.sample, origin) }
	if encoded == nil {
		encoded = w.read(key())
	}
	result, err := parseResult(encoded, stage.out)
	if err == nil {
		w.tally.keptHits, w.tally.keptBytes = w.tally.keptHits+1, w.tally.keptBytes+int64(len(encoded))
		return result, nil
	}
	w.tally.keptMisses++
	if result, err = run(); err != nil {
		return nil, err
	}
	if array, ok := result.(Array); ok && array.check() != nil {
		return nil, array.check()
	}
	w.scratch = appendResult(w.scratch[:0], result)
	if w.tally.keptBytes += int64(len(w.scratch)); table == nil || !table.Put(origin, w.scratch) {
		k.Put(key(), w.scratch)
	}
	return result, nil
}

// noteKept says once how much the decoded cache will need, as soon as a batch shows that. It also leaves the shards
// their room: a decoded sample is of no use without its shard, which would otherwise be fetched in every epoch.
func (r *Reader) noteKept(batch *Batch) {
	k := r.keeper
	if k == nil {
		return
	}
	samples, stored := r.shareOfRank(batch)
	var unfetched int64
	if r.meters.begun == 1 && r.meters.of(int64(batch.Epoch)).CacheMisses.Load() > 0 {
		left := stored*33/32 - r.meters.of(int64(batch.Epoch)).Bytes.Load() // with the indexes
		unfetched = left * 9 / 8 /* in whole disk blocks */ * int64(min(r.limits.Ranks, r.opts.WorldSize))
	}
	if k.unfetched.Store(unfetched); k.hasAnnounced || batch.tally.keptBytes == 0 {
		return
	}
	k.hasAnnounced = true
	where := fmt.Sprintf("of its %s of memory", humanize.Bytes(uint64(r.opts.DecodedMemory)))
	if r.opts.DecodedMemory == 0 {
		where = "in " + r.fetcher.Cache().Dir()
	}
	neededFor := func(samples int64) string {
		return humanize.Bytes(uint64(float64(batch.tally.keptBytes) / float64(len(batch.items)) * float64(samples)))
	}
	whose := fmt.Sprintf(", for this rank's %d samples", samples)
	if r.order == nil { // their number is a guess from the shards' size
		whose = fmt.Sprintf(" if the shards are not compressed: %s for every 1,000 samples", neededFor(1000))
	}
	r.opts.Logger.Info(fmt.Sprintf("the decoded cache will need about %s %s%s", neededFor(samples), where, whose))
}

// shareOfRank estimates the samples that this rank reads in an epoch, and their stored bytes.
func (r *Reader) shareOfRank(batch *Batch) (samples, stored int64) {
	for _, d := range r.datasets {
		n, bytes := d.Totals()
		samples, stored = samples+n, stored+bytes
	}
	if r.order != nil {
		samples, stored = r.order.Len(), int64(float64(stored)*min(1, float64(r.order.Len())/float64(samples)))
	} else {
		const tarOverhead = 768 // a header, and half a block of padding
		bytes := int64(1)
		for _, sample := range batch.Samples {
			for _, field := range sample.Fields {
				bytes += int64(len(field.Data)) + tarOverhead
			}
		}
		samples = stored * int64(len(batch.Samples)) / bytes
	}
	world := int64(r.opts.WorldSize)
	return (samples + world - 1) / world, stored / world
}
