package writer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch/multipart"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/tarshard"
)

// maxFinishing is how many shards may still be uploading while the next is packed.
const maxFinishing = 8

// publication takes a destination from what it held to a new manifest, so that no reader sees a state between.
type publication struct {
	opts   *Options
	target *destination

	id          string           // of the input and the options
	wholeID     string           // the same, or what all parts have in common
	base        catalog.Manifest // what the shards are added to
	firstNumber int
	shards      []*shard

	mu      sync.Mutex
	summary catalog.Summary
}

type shard struct {
	name    string
	entries []entry // for Pack
	count   int
	tarSize int64
	entry   catalog.Shard // once it is written
	reused  bool
}

func newPublication(ctx context.Context, stores *dataset.Stores, dest string, opts *Options) (*publication, error) {
	if err := opts.complete(); err != nil {
		return nil, err
	}
	stores.S3, stores.Log = opts.S3, opts.Logger
	place, err := stores.Folder(ctx, dest)
	if err != nil {
		return nil, err
	}
	p := &publication{opts: opts}
	if p.target, err = inspect(ctx, place, opts); err != nil {
		return nil, err
	}
	if opts.Append && p.target.isFinished() {
		p.base, p.firstNumber = *p.target.manifest, p.target.nextNumber()
	}
	return p, nil
}

func (p *publication) addShard() *shard {
	s := &shard{name: fmt.Sprintf("%s-%06d%s", catalog.PackedSet, p.firstNumber+p.opts.shardNumber(len(p.shards)), p.opts.Compression.Extension()), tarSize: tarshard.TrailerSize}
	p.shards = append(p.shards, s)
	return s
}

func (p *publication) hasRoom(s *shard, sampleSize int64) bool {
	return (p.opts.ShardSamples == 0 || s.count < p.opts.ShardSamples) && (p.opts.ShardSize == 0 || s.tarSize+sampleSize <= p.opts.ShardSize)
}

func (p *publication) totals(fields map[string]int64) Result {
	result := Result{Shards: len(p.shards), Fields: fields}
	for _, s := range p.shards {
		result.Samples, result.TarBytes, result.Bytes = result.Samples+int64(s.count), result.TarBytes+s.tarSize, result.Bytes+s.entry.Size
		if s.reused {
			result.Reused++
		}
	}
	return result
}

// clear keeps the shards that this same pack has finished before, and deletes what else it replaces. Unless it
// appends, which leaves the dataset whole throughout, it first marks the destination so that readers refuse it.
func (p *publication) clear(ctx context.Context) error {
	target := p.target
	doomed, err := p.reuseFinished(ctx)
	if err != nil {
		return err
	}
	replaces := p.base.Shards == nil && p.opts.Parts == 0
	if replaces {
		for _, name := range target.manifest.Files() {
			doomed[name] = true
		}
	}
	for _, s := range p.shards {
		doomed[s.name] = true
	}
	if replaces {
		err = target.PutManifest(ctx, catalog.PackedSet, &catalog.Manifest{Unfinished: &catalog.Unfinished{Plan: p.id, Files: slices.Sorted(maps.Keys(doomed))}})
	} else if p.opts.Parts > 0 {
		err = p.beginPart(ctx)
	}
	if err != nil {
		return err
	}
	kept := slices.Clone(p.base.Shards)
	for _, s := range p.shards {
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
	return target.Delete(ctx, slices.Collect(maps.Keys(doomed)))
}

// reuseFinished goes through the receipts, and returns the files that they name.
func (p *publication) reuseFinished(ctx context.Context) (named map[string]bool, err error) {
	target, planned := p.target, map[string]*shard{}
	for _, s := range p.shards {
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
		if s != nil && receipt.Unfinished.Plan == p.id && target.files[entry.Name].Size == entry.Size {
			index, _ = target.Read(ctx, entry.IndexName(), entry.IndexSize) // without it, the shard is written again
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		named[entry.Name], named[entry.IndexName()] = true, true
		if entry.CheckIndex(index) == nil {
			s.entry, s.reused = entry, true
			return p.summary.Add(&entry, index)
		}
		return nil
	})
}

// commit stores a shard's receipt and index, and then lets the shard appear.
func (p *publication) commit(ctx context.Context, s *shard, index []byte, out *multipart.Writer) error {
	if err := routine.Recover(func() error { return p.record(ctx, s, index) }); err != nil {
		out.Abort()
		return err
	}
	return routine.Recover(out.Commit)
}

func (p *publication) record(ctx context.Context, s *shard, index []byte) (err error) {
	entry := &s.entry
	if *entry, err = catalog.Describe(s.name, index); err != nil {
		return err
	}
	receipt, err := (&catalog.Manifest{Unfinished: &catalog.Unfinished{Plan: p.id}, Shards: []catalog.Shard{*entry}}).Encode()
	if err == nil {
		err = p.target.Put(ctx, receiptName(entry.Name), receipt)
	}
	if err == nil {
		err = p.target.Put(ctx, entry.IndexName(), index)
	}
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.summary.Add(entry, index)
}

func (p *publication) publish(ctx context.Context, classes []string) error {
	manifest := p.base
	for _, s := range p.shards {
		manifest.Shards = append(manifest.Shards, s.entry)
	}
	if p.summary.AddTo(&manifest); classes != nil {
		manifest.Classes = classes
	}
	if p.opts.Parts > 0 {
		return p.reportPart(ctx, &manifest)
	}
	if err := p.target.PutManifest(ctx, catalog.PackedSet, &manifest); err != nil {
		return err
	}
	return p.target.DeleteLeftovers(ctx)
}
