package writer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/catalog"
	"github.com/shardctl/shardctl/internal/multipart"
	"github.com/shardctl/shardctl/tarshard"
)

// job is one pack.
type job struct {
	opts   *Options
	source *source
	target *destination

	id     string // of the input and the options
	shards []*shard
	base   catalog.Manifest // what the shards are added to

	packed, total int64
	mu            sync.Mutex
	summary       catalog.Summary
}

type shard struct {
	name    string
	samples []sample
	tarSize int64
	entry   catalog.Shard // once it is written
	reused  bool
}

// plan cuts the samples into shards.
func (j *job) plan() {
	opts, first := j.opts, 0
	if opts.Append && j.target.isFinished() {
		j.base, first = *j.target.manifest, j.target.nextNumber()
	}
	hash := sha256.New()
	fmt.Fprintln(hash, opts.Compression, first)
	var open *shard
	for i := range j.source.samples {
		sample := &j.source.samples[i]
		size := sample.tarSize()
		if open == nil || len(open.samples) == opts.ShardSamples || (opts.ShardSize > 0 && open.tarSize+size > opts.ShardSize) {
			open = &shard{name: fmt.Sprintf("%s-%06d%s", catalog.PackedSet, first+len(j.shards), opts.Compression.Extension()), samples: j.source.samples[i:i], tarSize: tarshard.TrailerSize}
			j.shards, j.total = append(j.shards, open), j.total+open.tarSize
		}
		open.samples, open.tarSize, j.total = open.samples[:len(open.samples)+1], open.tarSize+size, j.total+size
		fmt.Fprintln(hash, len(j.shards), sample.key, sample.files)
	}
	j.id = fmt.Sprintf("%x", hash.Sum(nil))
}

func (j *job) result() Result {
	result := Result{Samples: int64(len(j.source.samples)), Shards: len(j.shards), TarBytes: j.total, Fields: map[string]int64{}, LeftOut: j.source.leftOut}
	for _, sample := range j.source.samples {
		for _, f := range sample.files {
			result.Fields[f.field]++
		}
	}
	for _, s := range j.shards {
		if result.Bytes += s.entry.Size; s.reused {
			result.Reused++
		}
	}
	return result
}

func (j *job) run(ctx context.Context) error {
	if done, err := j.isDone(ctx); err != nil || (done && j.opts.DryRun) {
		return err
	} else if done {
		return j.deleteReceipts(ctx)
	}
	if err := j.target.admit(j.id, j.opts); err != nil || j.opts.DryRun {
		return err
	}
	if err := j.clear(ctx); err != nil {
		return err
	}
	if err := j.writeShards(ctx); err != nil {
		return err
	}
	manifest := j.base
	for _, s := range j.shards {
		manifest.Shards = append(manifest.Shards, s.entry)
		j.target.receipts = append(j.target.receipts, s.name)
	}
	if j.summary.AddTo(&manifest); j.source.classes != nil {
		manifest.Classes = j.source.classes
	}
	if err := j.target.PutManifest(ctx, catalog.PackedSet, &manifest); err != nil {
		return err
	}
	return j.deleteReceipts(ctx)
}

func (j *job) deleteReceipts(ctx context.Context) error {
	var names []string
	for _, shard := range slices.Compact(slices.Sorted(slices.Values(j.target.receipts))) {
		names = append(names, receiptName(shard))
	}
	return j.target.delete(ctx, names)
}

// isDone reports whether the dataset already is, or for an append ends in, exactly these shards. So a pack that was
// killed as it ended can be run again like any other, and an append is not made twice.
func (j *job) isDone(ctx context.Context) (bool, error) {
	if !j.target.isFinished() || j.opts.Overwrite {
		return false, nil
	}
	listed := j.target.manifest.Shards
	if j.opts.Append {
		listed = listed[max(0, len(listed)-len(j.shards)):]
	}
	if !slices.EqualFunc(j.shards, listed, func(s *shard, entry catalog.Shard) bool {
		return s.tarSize == entry.TarSize && j.target.files[entry.Name].Size == entry.Size
	}) {
		return false, nil
	}
	defer func() { j.packed = 0 }()
	for i, s := range j.shards {
		if entry, _, err := j.encode(ctx, s, io.Discard); err != nil || entry.Digest != listed[i].Digest {
			return false, err
		}
	}
	for i, s := range j.shards {
		s.entry, s.reused = listed[i], true
	}
	return true, nil
}

// clear keeps the shards that this same pack has finished before, and deletes what else it replaces. Unless it
// appends, which leaves the dataset whole throughout, it first marks the destination so that readers refuse it.
func (j *job) clear(ctx context.Context) error {
	target := j.target
	doomed, err := j.reuseFinished(ctx)
	if err != nil {
		return err
	}
	appends := j.base.Shards != nil
	if !appends {
		for _, name := range target.manifest.Files() {
			doomed[name] = true
		}
	}
	for _, s := range j.shards {
		doomed[s.name] = true
	}
	if !appends {
		mark := &catalog.Manifest{Unfinished: &catalog.Unfinished{Plan: j.id, Files: slices.Sorted(maps.Keys(doomed))}}
		if err := target.PutManifest(ctx, catalog.PackedSet, mark); err != nil {
			return err
		}
	}
	kept := slices.Clone(j.base.Shards)
	for _, s := range j.shards {
		if s.reused {
			kept = append(kept, s.entry)
		}
	}
	for _, entry := range kept {
		delete(doomed, entry.Name)
		delete(doomed, entry.IndexName())
	}
	maps.DeleteFunc(doomed, func(name string, _ bool) bool {
		return !catalog.IsFileOf(catalog.PackedSet, name) || (catalog.IsShardName(name) && target.files[name].Name == "")
	})
	return target.delete(ctx, slices.Collect(maps.Keys(doomed)))
}

// reuseFinished goes through the receipts, and returns the files that they name.
func (j *job) reuseFinished(ctx context.Context) (named map[string]bool, err error) {
	target, planned := j.target, map[string]*shard{}
	for _, s := range j.shards {
		planned[s.name] = s
	}
	named = map[string]bool{}
	return named, inParallel(ctx, len(target.receipts), func(ctx context.Context, i int) error {
		receipt, err := target.receipt(ctx, target.receipts[i])
		if receipt == nil {
			return err
		}
		entry := receipt.Shards[0]
		var index []byte
		s := planned[entry.Name]
		if s != nil && receipt.Unfinished.Plan == j.id && target.files[entry.Name].Size == entry.Size {
			index, _ = target.Read(ctx, entry.IndexName(), entry.IndexSize) // without it, the shard is written again
		}
		j.mu.Lock()
		defer j.mu.Unlock()
		named[entry.Name], named[entry.IndexName()] = true, true
		if entry.CheckIndex(index) == nil {
			s.entry, s.reused, j.packed = entry, true, j.packed+s.tarSize
			return j.summary.Add(&entry, index)
		}
		return nil
	})
}

// writeShards packs one shard at a time, while the ones before it finish uploading.
func (j *job) writeShards(ctx context.Context) error {
	finishing, ctx := errgroup.WithContext(ctx)
	finishing.SetLimit(8)
	pool := multipart.NewPool()
	for _, s := range j.shards {
		if s.reused {
			continue
		}
		out := pool.Create(ctx, j.target.Place, s.name)
		entry, index, err := j.encode(ctx, s, out)
		if err != nil {
			out.Abort()
			return cmp.Or(finishing.Wait(), err)
		}
		s.entry = entry
		finishing.Go(func() error {
			if err := j.record(ctx, &entry, index); err != nil {
				out.Abort()
				return err
			}
			return out.Commit()
		})
	}
	return finishing.Wait()
}

func (j *job) encode(ctx context.Context, s *shard, out io.Writer) (entry catalog.Shard, index []byte, err error) {
	// Each lane ends inside a chunk that two ranks may then fetch, so a small dataset gets small chunks.
	const leastChunks = 2048
	chunkBytes := min(max(j.total/leastChunks, 32<<10), catalog.ChunkBytes)
	w, err := tarshard.NewWriter(out, tarshard.WriterOptions{Compression: j.opts.Compression, ChunkSamples: catalog.SamplesFilling(chunkBytes, s.tarSize/int64(len(s.samples)))})
	if err != nil {
		return entry, nil, err
	}
	before, n := j.packed, 0
	for sample, err := range j.source.contents(ctx, s.samples) {
		if err == nil {
			err = w.Write(sample)
		}
		if err != nil {
			return entry, nil, err
		}
		j.packed, n = j.packed+s.samples[n].tarSize(), n+1
		j.opts.Progress(j.packed, j.total)
	}
	if err := w.Close(); err != nil {
		return entry, nil, err
	}
	j.packed = before + s.tarSize
	j.opts.Progress(j.packed, j.total)
	entry, err = catalog.Describe(s.name, w.Index())
	return entry, w.Index(), err
}

// record stores a shard's receipt and index, ahead of the shard.
func (j *job) record(ctx context.Context, entry *catalog.Shard, index []byte) error {
	receipt, err := (&catalog.Manifest{Unfinished: &catalog.Unfinished{Plan: j.id}, Shards: []catalog.Shard{*entry}}).Encode()
	if err == nil {
		err = j.target.Put(ctx, receiptName(entry.Name), receipt)
	}
	if err == nil {
		err = j.target.Put(ctx, entry.IndexName(), index)
	}
	if err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.summary.Add(entry, index)
}
