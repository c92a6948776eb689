package writer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/catalog"
	"github.com/shardctl/shardctl/internal/multipart"
	"github.com/shardctl/shardctl/tarshard"
)

// job is one pack.
type job struct {
	*publication
	source *source
	fields map[string]int64 // the samples that have each

	packed, total int64
}

// plan cuts the samples into shards.
func (j *job) plan() {
	hash := sha256.New()
	fmt.Fprintln(hash, j.opts.Compression, j.firstNumber)
	j.fields = map[string]int64{}
	var open *shard
	for i := range j.source.samples {
		sample := &j.source.samples[i]
		size := sample.tarSize()
		if open == nil || !j.hasRoom(open, size) {
			open = j.addShard()
			open.samples, j.total = j.source.samples[i:i], j.total+open.tarSize
		}
		open.count++
		open.samples, open.tarSize, j.total = open.samples[:open.count], open.tarSize+size, j.total+size
		for _, f := range sample.files {
			j.fields[f.field]++
		}
		fmt.Fprintln(hash, len(j.shards), sample.key, sample.files)
	}
	j.id = fmt.Sprintf("%x", hash.Sum(nil))
}

func (j *job) result() Result {
	result := j.totals(j.fields)
	result.LeftOut = j.source.leftOut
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
	return j.publish(ctx, j.source.classes)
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
		if index, err := j.encode(ctx, s, io.Discard); err != nil || listed[i].CheckIndex(index) != nil {
			return false, err
		}
	}
	for i, s := range j.shards {
		s.entry, s.reused = listed[i], true
	}
	return true, nil
}

// writeShards packs one shard at a time, while the ones before it finish uploading.
func (j *job) writeShards(ctx context.Context) error {
	finishing, ctx := errgroup.WithContext(ctx)
	finishing.SetLimit(maxFinishing)
	pool := multipart.NewPool()
	for _, s := range j.shards {
		if s.reused {
			j.packed += s.tarSize
			continue
		}
		out := pool.Create(ctx, j.target.Place, s.name)
		index, err := j.encode(ctx, s, out)
		if err != nil {
			out.Abort()
			return cmp.Or(finishing.Wait(), err)
		}
		finishing.Go(func() error { return j.commit(ctx, s, index, out) })
	}
	return finishing.Wait()
}

func (j *job) encode(ctx context.Context, s *shard, out io.Writer) ([]byte, error) {
	// Each lane ends inside a chunk that two ranks may then fetch, so a small dataset gets small chunks.
	const leastChunks = 2048
	chunkBytes := min(max(j.total/leastChunks, 32<<10), catalog.ChunkBytes)
	w, err := tarshard.NewWriter(out, tarshard.WriterOptions{Compression: j.opts.Compression, ChunkSamples: catalog.SamplesFilling(chunkBytes, s.tarSize/int64(len(s.samples)))})
	if err != nil {
		return nil, err
	}
	before, n := j.packed, 0
	for sample, err := range j.source.contents(ctx, s.samples) {
		if err == nil {
			err = w.Write(sample)
		}
		if err != nil {
			return nil, err
		}
		j.packed, n = j.packed+s.samples[n].tarSize(), n+1
		j.opts.Progress(j.packed, j.total)
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	j.packed = before + s.tarSize
	j.opts.Progress(j.packed, j.total)
	return w.Index(), nil
}
