// Package publish changes what a destination holds, so that readers see the old dataset or the new one and never a
// mixture, whichever writers race and wherever one is stopped. docs/publishing.md describes it.
package publish

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch/multipart"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/store"
	"github.com/shardctl/shardctl/tarshard"
)

// Publication is one pack into a destination. The calls are Open, Lock, Admit, Begin, Create and Commit for each shard,
// Publish, and last Close. A shard that is added before Begin may be reused. Only Commit may be called concurrently.
type Publication struct {
	// Base is the dataset that an append adds to, and FirstNumber is the number after its last shard's.
	Base        catalog.Manifest
	FirstNumber int
	// Shards are this pack's own.
	Shards []*Shard

	opts  Options
	log   *slog.Logger
	found *destination
	lock  *Lock
	pool  multipart.Pool

	job, plan         string
	finishedOverwrite bool // Lock completed one that had been stopped
	isPublishing      bool // the new manifest may have been stored

	mu      sync.Mutex
	summary catalog.Summary
	written []catalog.Shard
}

// Shard is a shard that a pack writes.
type Shard struct {
	Name    string
	Samples int
	TarSize int64
	// Bookmark goes into its receipt.
	Bookmark string
	// SaveColumns is called before the shard appears, with the locked destination.
	SaveColumns func(context.Context, dataset.Place, *catalog.Shard) error
	// Entry is set once the shard is written. Reused says that an earlier run of the same pack wrote it.
	Entry  catalog.Shard
	Reused bool
}

// Open looks at a destination, and changes nothing.
func Open(ctx context.Context, place dataset.Place, opts Options, log *slog.Logger) (*Publication, error) {
	p := &Publication{opts: opts, log: log, pool: multipart.NewPool()}
	return p, p.inspect(ctx, place)
}

func (p *Publication) inspect(ctx context.Context, place dataset.Place) error {
	found, err := inspect(ctx, place, &p.opts)
	if err != nil {
		return err
	}
	p.found, p.Base, p.FirstNumber = found, catalog.Manifest{}, 0
	if p.opts.Append && found.isFinished() {
		p.Base = *found.manifest
	}
	for _, shard := range p.Base.Shards {
		p.FirstNumber = max(p.FirstNumber, shardNumber(catalog.UsualName(shard.Name))+1)
	}
	return nil
}

// Place is the destination.
func (p *Publication) Place() dataset.Place { return p.found.Place }

// Lock keeps other writers out, and looks at the destination again. job identifies what all parts of a pack have in
// common, and is empty for a pack that has none.
func (p *Publication) Lock(ctx context.Context, job string) (err error) {
	opts := LockOptions{Sets: []string{catalog.PackedSet}, Job: job, Part: p.opts.Part, NoFsync: p.opts.NoFsync, Log: p.log}
	if p.lock, err = Acquire(ctx, p.Place(), opts); err != nil {
		return err
	}
	if p.opts.Parts == 0 {
		p.finishedOverwrite, err = p.lock.FinishOverwrite(ctx)
		if err != nil && (!p.opts.Overwrite || !errors.Is(err, store.ErrNotFound)) { // a broken dataset can be replaced
			return err
		}
	}
	return p.inspect(ctx, p.Place())
}

// Close unlocks the destination.
func (p *Publication) Close(ctx context.Context) {
	if p.lock != nil {
		p.lock.Release(ctx)
		p.lock = nil
	}
}

// Found is the destination's manifest, or nil.
func (p *Publication) Found() *catalog.Manifest { return p.found.manifest }

// IsUnfinished reports whether the destination holds a pack that has begun.
func (p *Publication) IsUnfinished() bool { return p.found.isUnfinished() }

// Admit refuses a pack that would destroy or mix with something. plan identifies its input and settings, so that only
// the same pack resumes it. job is as for Lock.
func (p *Publication) Admit(plan, job string) error {
	p.plan, p.job = plan, job
	if job == "" {
		p.job = plan
	}
	return p.found.admit(p.job, &p.opts)
}

// AddShard adds an empty shard to the pack.
func (p *Publication) AddShard() *Shard {
	s := &Shard{Name: p.shardName(len(p.Shards)), TarSize: tarshard.TrailerSize}
	p.Shards = append(p.Shards, s)
	return s
}

func (p *Publication) shardName(nth int) string {
	return fmt.Sprintf("%s-%06d%s", catalog.PackedSet, p.FirstNumber+p.opts.Part+nth*max(1, p.opts.Parts), p.opts.Extension)
}

// isStaging reports whether shards are written under hidden names, as an overwrite of a readable dataset does.
func (p *Publication) isStaging() bool { return p.opts.Overwrite && p.found.isReadable() }

// staysReadable reports whether the old dataset is left as it is until the new manifest stands.
func (p *Publication) staysReadable() bool { return p.isStaging() || p.Base.Shards != nil }

func (p *Publication) storedName(shard string) string {
	if p.isStaging() {
		return catalog.StagedName(shard)
	}
	return shard
}

// Lookalikes returns the published shards that this pack's would be, if it had been run to its end before. It
// returns false if they differ in number, size or classes.
func (p *Publication) Lookalikes(classes []string) ([]catalog.Shard, bool) {
	found := p.found
	if !found.isFinished() || (p.opts.Overwrite && !p.finishedOverwrite) || (classes != nil && !slices.Equal(classes, found.manifest.Classes)) {
		return nil, false
	}
	listed := slices.DeleteFunc(slices.Clone(found.manifest.Shards), func(entry catalog.Shard) bool { return !p.opts.ownsShard(entry.Name) })
	if p.opts.Append {
		listed = listed[max(0, len(listed)-len(p.Shards)):]
	}
	return listed, slices.EqualFunc(p.Shards, listed, func(s *Shard, entry catalog.Shard) bool {
		return s.TarSize == entry.TarSize && found.files[entry.Name].Size == entry.Size
	})
}

// Tidy is Lock.Tidy, for a pack that finds its work done.
func (p *Publication) Tidy(ctx context.Context) error { return p.lock.Tidy(ctx) }

// Begin keeps the shards that this same pack has finished before, and deletes what other unfinished packs left. Where
// no dataset stays readable, it first marks the destination so that readers refuse it.
func (p *Publication) Begin(ctx context.Context) error {
	obsolete, err := p.reuseFinished(ctx)
	if err != nil {
		return err
	}
	kept := map[string]bool{}
	if p.staysReadable() {
		kept = setOf(p.found.manifest.Files())
	} else if p.opts.Parts == 0 {
		obsolete = append(obsolete, p.found.manifest.Files()...)
	}
	for _, s := range p.Shards {
		obsolete = append(obsolete, p.storedName(s.Name))
		if s.Reused {
			kept[s.Entry.Name], kept[s.Entry.IndexName()] = true, true
		}
	}
	if p.opts.Parts > 0 {
		err = p.beginPart(ctx)
	} else if !p.staysReadable() {
		mark := &catalog.Unfinished{Plan: p.plan, Files: slices.Compact(slices.Sorted(slices.Values(obsolete)))}
		err = p.lock.PutManifest(ctx, catalog.PackedSet, &catalog.Manifest{Unfinished: mark})
	}
	if err != nil {
		return err
	}
	return p.deleteUnpublished(ctx, obsolete, p.found.receipts, kept)
}

// deleteUnpublished deletes receipts last, so that no shard is ever left without one.
func (p *Publication) deleteUnpublished(ctx context.Context, files, receiptsOf []string, kept map[string]bool) error {
	if err := p.lock.deleteFiles(ctx, slices.Concat(files, receiptsOf), kept, p.found.files); err != nil {
		return err
	}
	var receipts []string
	for _, shard := range receiptsOf {
		if !kept[shard] {
			receipts = append(receipts, receiptName(shard))
		}
	}
	return p.lock.Delete(ctx, receipts)
}

// reuseFinished goes through the receipts, and returns the indexes that they name.
func (p *Publication) reuseFinished(ctx context.Context) (indexes []string, err error) {
	found, planned := p.found, map[string]*Shard{}
	for _, s := range p.Shards {
		planned[p.storedName(s.Name)] = s
	}
	err = routine.Each(ctx, requestsAtOnce, found.receipts, func(ctx context.Context, _ int, name string) error {
		receipt, err := readReceipt(ctx, found.Place, name)
		if receipt == nil {
			return err
		}
		entry := receipt.Shards[0]
		var index []byte
		s := planned[entry.Name]
		if s != nil {
			index = p.indexIfFinished(ctx, receipt)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		indexes = append(indexes, entry.IndexName())
		if index != nil {
			s.Entry, s.Reused = entry, true
			return p.summary.Add(&entry, index)
		}
		return nil
	})
	return indexes, err
}

// indexIfFinished returns the index of a receipt's shard, if this same pack wrote that and it is whole.
func (p *Publication) indexIfFinished(ctx context.Context, receipt *catalog.Manifest) []byte {
	entry := receipt.Shards[0]
	if receipt.Unfinished.Plan != p.plan || p.found.files[entry.Name].Size != entry.Size {
		return nil
	}
	index, _ := p.found.Read(ctx, entry.IndexName(), entry.IndexSize) // without it, the shard is written again
	if entry.CheckIndex(index) != nil {
		return nil
	}
	return index
}

// Bookmarks returns those of the shards that this same pack has finished, up to the first that it has not.
func (p *Publication) Bookmarks(ctx context.Context) ([]string, error) {
	bookmarks := make([]string, len(p.found.receipts)+1)
	err := routine.Each(ctx, requestsAtOnce, p.found.receipts, func(ctx context.Context, nth int, _ string) error {
		receipt, err := readReceipt(ctx, p.found.Place, p.storedName(p.shardName(nth)))
		if receipt != nil && p.indexIfFinished(ctx, receipt) != nil {
			bookmarks[nth] = receipt.Unfinished.Bookmark
		}
		return err
	})
	return bookmarks[:slices.Index(bookmarks, "")], err
}

// Create starts to upload a shard.
func (p *Publication) Create(ctx context.Context, s *Shard) *multipart.Writer {
	return p.pool.Create(ctx, p.lock.Place, p.storedName(s.Name))
}

// Commit stores a shard's receipt, columns and index, and then lets the shard appear.
func (p *Publication) Commit(ctx context.Context, s *Shard, index []byte, out *multipart.Writer) error {
	if err := routine.Recover(func() error { return p.record(ctx, s, index) }); err != nil {
		out.Abort()
		return err
	}
	return routine.Recover(out.Commit)
}

func (p *Publication) record(ctx context.Context, s *Shard, index []byte) (err error) {
	if s.Entry, err = catalog.Describe(p.storedName(s.Name), index); err != nil {
		return err
	}
	p.mu.Lock()
	p.written = append(p.written, s.Entry)
	err = p.summary.Add(&s.Entry, index)
	p.mu.Unlock()
	if err != nil {
		return err
	}
	receipt, err := (&catalog.Manifest{Unfinished: &catalog.Unfinished{Plan: p.plan, Bookmark: s.Bookmark}, Shards: []catalog.Shard{s.Entry}}).Encode()
	if err != nil {
		return err
	}
	if err := p.lock.Put(ctx, receiptName(s.Entry.Name), receipt); err != nil {
		return err
	}
	if save := s.SaveColumns; save != nil {
		s.SaveColumns = nil // frees the columns
		if err := save(ctx, p.lock.Place, &s.Entry); err != nil {
			return err
		}
	}
	return p.lock.Put(ctx, s.Entry.IndexName(), index)
}

// Publish makes the shards part of the dataset or, for a part, reports them. nil classes keep those of the base.
func (p *Publication) Publish(ctx context.Context, classes []string) error {
	manifest := p.Base
	manifest.CopyOf = "" // or the next sync --to would delete what is appended
	manifest.MadeBy = p.opts.MadeBy
	for _, s := range p.Shards {
		manifest.Shards = append(manifest.Shards, s.Entry)
	}
	p.summary.AddTo(&manifest)
	if classes != nil {
		manifest.Classes = classes
	}
	if p.opts.Parts > 0 {
		return p.reportPart(ctx, &manifest)
	}
	if p.isStaging() {
		manifest.Replaces = p.found.manifest.Files()
	}
	p.isPublishing = true
	if err := p.lock.PutManifest(ctx, catalog.PackedSet, &manifest); err != nil {
		return err
	}
	if !p.isStaging() {
		return p.lock.deleteReceipts(ctx)
	}
	if err := p.lock.moveIntoPlace(ctx, &manifest); err != nil {
		return fmt.Errorf("the new dataset is whole, but its shards may not have their usual names yet (shardctl index finishes that): %w", err)
	}
	return nil
}

// Discard deletes the shards of a pack that is given up and cannot be resumed, where they lie beside a dataset.
// It works after ctx was cancelled too.
func (p *Publication) Discard(ctx context.Context) {
	if p.lock == nil || p.isPublishing || !p.staysReadable() {
		return
	}
	var shards, indexes []string
	for _, entry := range p.written {
		shards, indexes = append(shards, entry.Name), append(indexes, entry.IndexName())
		p.found.files[entry.Name] = store.Object{Name: entry.Name}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_ = p.deleteUnpublished(ctx, indexes, shards, setOf(p.found.manifest.Files())) // the next pack deletes what is left
}
