package joined

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/scratch"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/localcache"
	"github.com/shardctl/shardctl/tarshard"
)

// copyFormat is part of each copy's name, so that another format's copies are never opened.
const copyFormat = 2

// alignedCopy has a joined dataset's samples in the order of those that they belong to, as records in one file. The file
// is an entry of the cache, or else has no name. It stays open, so neither eviction nor deletion takes it from a run.
type alignedCopy struct {
	original fetch.Dataset
	file     *os.File
	// starts has the offset of each sample's record, by its position in the original. It is -1 for one that is not needed.
	starts []int64
	size   int64
	// discard takes a damaged copy out of the cache.
	discard func()
}

// newCopy works out from the index where each match goes.
func (j *Joins) newCopy(ctx context.Context, s *source) (*alignedCopy, error) {
	var sizes []int64
	for sample, err := range j.config.Fetcher.List(ctx, s.original.Dataset) {
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, recordSize(sample.Sample, j.config.Fetcher.Fields()))
	}
	c := &alignedCopy{original: s.original, starts: slices.Repeat([]int64{-1}, len(sizes)), discard: func() {}}
	for _, position := range s.join.Matches {
		if position >= 0 && c.starts[position] < 0 {
			c.starts[position], c.size = c.size, c.size+sizes[position]
		}
	}
	return c, nil
}

// openCopy writes the copy if this is the first time.
func (j *Joins) openCopy(ctx context.Context, s *source) (*alignedCopy, error) {
	c, err := j.newCopy(ctx, s)
	if err != nil {
		return nil, err
	}
	place, cure := os.TempDir(), "set TMPDIR to a larger disk, or give {cache DIR}"
	if cache := j.config.Fetcher.Cache(); cache != nil {
		place, cure = "the cache "+cache.Dir(), "raise {cache-size}, or give {cache} a larger disk"
		err = j.openCached(ctx, c, cache.WithContext(ctx))
	} else {
		err = j.writeTemporary(ctx, c)
	}
	if _, isOfDisk := errors.AsType[diskError](err); isOfDisk {
		return nil, setting.Errorf("{join} %s is in another order than the samples, and its copy in their order needs %s in %s: %w (%s; or pack both datasets with --no-shuffle)",
			s.original.Source.Name, humanize.Bytes(uint64(c.size)), place, err, setting.Spell(cure))
	}
	return c, err
}

// diskError is a failure to keep the copy, and not one to read the original.
type diskError struct{ error }

func (e diskError) Unwrap() error { return e.error }

func (j *Joins) writeTemporary(ctx context.Context, c *alignedCopy) (err error) {
	if c.file, err = scratch.Create(""); err != nil {
		return diskError{err}
	}
	if err = j.write(ctx, c, c.file, func() error { return nil }); err != nil {
		_ = c.file.Close() // its content is of no use
	}
	return err
}

// openCached has one of a node's ranks write the copy, while the others wait.
func (j *Joins) openCached(ctx context.Context, c *alignedCopy, cache *localcache.Cache) error {
	var names []string
	for _, d := range j.config.Datasets {
		names = append(names, d.Source.Name)
	}
	name := fmt.Sprintf("%s in the order of %s", c.original.Source.Name, strings.Join(names, "::"))
	fields := slices.Sorted(slices.Values(j.config.Fetcher.Fields()))
	if fields != nil {
		name += ", for the fields " + strings.Join(fields, ",")
	}
	id := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, copyFormat, j.config.NewState().Dataset, c.original.Version(), fields)))
	if err := cache.Use(localcache.Dataset{Source: name, Version: id, Groups: []string{id}}); err != nil {
		return diskError{err}
	}
	key := localcache.Key{Group: id, Name: "j0"}
	c.discard = func() { j.config.Fetcher.Cache().Remove(key) }
	const tries = 8 // each follows a writer that has failed
	for range tries {
		file, size := cache.Get(key)
		if file != nil && size == c.size {
			c.file = file
			return nil
		} else if file != nil {
			_ = file.Close() // it was only opened
			c.discard()
		}
		claim, err := cache.Claim(key, c.size)
		switch {
		case errors.Is(err, localcache.ErrBusy):
			err = cache.Wait(ctx, key)
		case err != nil:
			err = diskError{err}
		default:
			err = j.writeClaimed(ctx, c, claim)
		}
		if err != nil {
			return err
		}
	}
	return diskError{errors.New("it does not stay there")}
}

func (j *Joins) writeClaimed(ctx context.Context, c *alignedCopy, claim *localcache.Claim) error {
	defer claim.Abandon()
	if err := j.write(ctx, c, claim, claim.Renew); err != nil {
		return err
	}
	if err := claim.Commit(nil); err != nil {
		return diskError{err}
	}
	return nil
}

// write reads the original once, and puts each record in its place. It calls afterChunk as it goes.
func (j *Joins) write(ctx context.Context, c *alignedCopy, out io.WriterAt, afterChunk func() error) error {
	j.config.Log.Info(fmt.Sprintf("%s is in another order than the samples that it is joined to, so a copy of %s is written in their order", c.original.Source.Name, humanize.Bytes(uint64(c.size))))
	var record []byte
	var fields []tarshard.Field
	starts := c.starts
	for part, err := range j.config.Fetcher.Parts(ctx, c.original.Dataset) {
		if err != nil {
			return err
		}
		for n, start := range starts[:part.Len()] {
			if start < 0 {
				continue
			}
			var key string
			if key, fields, err = part.AppendFields(fields[:0], int32(n)); err != nil {
				return err
			}
			record = appendRecord(record[:0], key, fields)
			if _, err := out.WriteAt(record, start); err != nil {
				return diskError{err}
			}
		}
		starts = starts[part.Len():]
		if err := afterChunk(); err != nil {
			return diskError{err}
		}
	}
	return ctx.Err()
}

// read returns the sample at a position of the original.
func (c *alignedCopy) read(position int64) (tarshard.Sample, error) {
	sample, err := readRecord(c.file, c.starts[position], c.size)
	if err != nil {
		c.discard()
		return sample, fmt.Errorf("the reordered copy of %s is damaged (run this again, and it is written anew): %w", c.original.Source.Name, err)
	}
	return sample, nil
}
