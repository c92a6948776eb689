// Package pieces lets a reader take all that pack can. It packs a source into small datasets in memory, one after another.
package pieces

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/kinds"
	"github.com/shardctl/shardctl/internal/source/measure"
	"github.com/shardctl/shardctl/internal/source/stages"
	"github.com/shardctl/shardctl/internal/stores/memory"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// A piece is as large as all before it, within these bounds, so that the first comes soon. Stopped runs resume by them.
const (
	leastBytes = 2 << 20
	mostBytes  = 64 << 20
	// mostChunkSamples allows for later samples that are much larger than the first.
	mostChunkSamples = 256
)

// Piece is a dataset with an index and columns.
type Piece struct {
	Location string
	// Start is the size of the samples before it.
	Start int64

	store *memory.Store
}

// Cutter makes one piece while its caller reads the one before.
type Cutter struct {
	// Version changes when the source does.
	Version string
	// IndexedBytes, unless 0, says that a reader can take the source as it is. It is the mean size of a sample.
	IndexedBytes int64

	in      *source.Intake
	origin  source.Source
	cancel  context.CancelFunc
	made    chan *Piece // closed after err is set
	err     error
	current *Piece
}

// Open lists a source, and finds the versions of the datasets that will be joined to it. ctx governs all of the reading.
func Open(ctx context.Context, src string, joined []string, opts *source.Options) (_ *Cutter, err error) {
	if err := opts.Validate(); err != nil {
		return nil, fmt.Errorf("%w: %w", source.ErrOptions, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	in := source.NewIntake(ctx, &dataset.Stores{S3: opts.S3, Log: opts.Logger}, opts, dataset.Place{Store: &memory.Store{}}, nil)
	in.DropsColumns = true
	c := &Cutter{in: in, cancel: cancel}
	if err := c.open(src, joined); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cutter) open(src string, joined []string) error {
	in, hash := c.in, sha256.New()
	origin, err := kinds.Open(in, src)
	if err != nil {
		return err
	}
	if err := origin.Identify(hash); err != nil {
		return err
	}
	if in.Opts.Labels != "" {
		place, name, err := in.Stores.File(in.Ctx, in.Opts.Labels)
		if err == nil {
			err = in.IdentifyFile(hash, place, name)
		}
		if err != nil {
			return err
		}
	}
	if err := identifyJoined(hash, in, joined); err != nil {
		return err
	}
	fmt.Fprint(hash, in.Version)
	c.origin, c.Version = origin, fmt.Sprintf("%.8x", hash.Sum(nil))
	if in.Opts.Labels == "" {
		c.IndexedBytes = in.IndexedBytes
	}
	return nil
}

func identifyJoined(hash io.Writer, in *source.Intake, joined []string) error {
	if len(joined) == 0 {
		return nil
	}
	fetcher, err := fetch.New(fetch.Config{S3: in.Opts.S3, IndexDir: in.Opts.IndexDir, CacheDir: fetch.CacheOff, Log: in.Opts.Logger})
	if err != nil {
		return err
	}
	defer fetcher.Close()
	for _, location := range joined {
		d, err := fetcher.Open(in.Ctx, location)
		if err != nil {
			return setting.Errorf("{join}: %w", err)
		}
		fmt.Fprint(hash, d.Version())
	}
	return nil
}

// Classes are the names that cls counts through.
func (c *Cutter) Classes() []string { return c.in.Classes.Names }

// Next frees the last piece and returns another, or nil at the end. The first is the one whose Start is from.
func (c *Cutter) Next(from int64) (*Piece, error) {
	if c.made == nil {
		c.made = make(chan *Piece)
		go func() {
			c.err = routine.Recover(func() error { return c.cut(from) })
			close(c.made)
		}()
	}
	if c.current != nil {
		c.current.store.Remove()
	}
	c.current = <-c.made
	if c.current == nil {
		return nil, c.err
	}
	return c.current, nil
}

// Close stops the reading, and frees the pieces.
func (c *Cutter) Close() {
	c.cancel()
	for c.current != nil {
		_, _ = c.Next(0)
	}
	c.in.Close()
	c.in.RemoveWorkDir()
	c.in.Stores.Close()
}

// skipping leaves out a source's first bytes, without reading their files.
type skipping struct {
	from  source.Source
	bytes int64
}

func (s skipping) Each(visit func(*source.Sample) error) error {
	return s.from.Each(func(sample *source.Sample) error {
		if s.bytes <= 0 {
			return visit(sample)
		}
		s.bytes -= sample.TarSize()
		return nil
	})
}

func (c *Cutter) cut(from int64) (err error) {
	selected, _ := stages.Select(c.in, c.origin)
	open, samples := &packer{start: from}, skipping{selected, from}
	add := func(sample *source.Sample) error {
		if err := open.add(sample); err != nil || open.bytes < open.limit() {
			return err
		}
		full := open
		open = &packer{start: full.start + full.bytes}
		return c.send(full)
	}
	if c.in.Tree == nil {
		err = samples.Each(add)
	} else {
		err = c.in.EachLoaded(samples, func(string) bool { return true }, func(sample *source.Sample) func() error {
			return func() error { return add(sample) }
		})
	}
	if err != nil || open.bytes == 0 {
		return err
	}
	return c.send(open)
}

func (c *Cutter) send(p *packer) error {
	piece := &Piece{Start: p.start, store: memory.New(c.in.Name)}
	piece.Location = piece.store.Location
	if err := p.save(c.in.Ctx, dataset.Place{Store: piece.store}); err != nil {
		piece.store.Remove()
		return err
	}
	c.made <- piece
	return c.in.Ctx.Err()
}

// packer fills a piece's one shard.
type packer struct {
	start, bytes int64
	tar          bytes.Buffer
	writer       *tarshard.Writer
	measured     measure.Builder
	fields       []tarshard.Field
}

func (p *packer) limit() int64 { return min(max(p.start, leastBytes), mostBytes) }

func (p *packer) add(sample *source.Sample) (err error) {
	size, stored := sample.TarSize(), sample.ForShard(p.fields[:0])
	if p.writer == nil {
		p.tar.Grow(int(p.limit() + p.limit()/16))
		chunkSamples := min(catalog.SamplesFilling(catalog.ChunkBytes, size), mostChunkSamples)
		if p.writer, err = tarshard.NewWriter(&p.tar, tarshard.WriterOptions{Compression: tarshard.None, ChunkSamples: chunkSamples}); err != nil {
			return err
		}
	}
	p.bytes, p.fields = p.bytes+size, stored.Fields
	p.measured.Sample(stored)
	return p.writer.Write(stored)
}

func (p *packer) save(ctx context.Context, place dataset.Place) error {
	if err := p.writer.Close(); err != nil {
		return err
	}
	shard, err := catalog.Describe(catalog.PackedSet+"-000000.tar", p.writer.Index())
	if err != nil {
		return err
	}
	// A store in memory takes every write.
	_ = place.Put(ctx, shard.Name, p.tar.Bytes())
	_ = place.Put(ctx, shard.IndexName(), p.writer.Index())
	if err := p.measured.Save(ctx, place, &shard); err != nil {
		return err
	}
	return place.PutManifest(ctx, catalog.PackedSet, &catalog.Manifest{Shards: []catalog.Shard{shard}})
}
