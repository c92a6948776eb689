package writer

import (
	"cmp"
	"context"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch/multipart"
	"github.com/shardctl/shardctl/tarshard"
)

// job is one pack.
type job struct {
	*publication
	in     *intake
	ledger *ledger

	packed, total int64
}

// plan cuts the samples into shards.
func (j *job) plan() {
	entries := j.ledger.entries
	var open *shard
	for i := range entries {
		isApart := i == 0 || j.separate(entries[i-1:])
		if open == nil || !isApart || !j.hasRoom(open, entries[i].tarSize) {
			open = j.addShard()
			open.entries, j.total = entries[i:i], j.total+open.tarSize
		}
		open.count++
		open.entries, open.tarSize, j.total = open.entries[:open.count], open.tarSize+entries[i].tarSize, j.total+entries[i].tarSize
	}
	settings := j.opts.settings()
	j.id = digestOf(settings, j.opts.Part, j.firstNumber, j.in.version, j.ledger.digest.Sum64(), j.in.classes.names)
	if j.wholeID = j.id; j.opts.Parts > 0 {
		j.wholeID = digestOf(settings, j.in.whole.Sum64())
	}
}

// separate sees to it that the first two samples differ in key, or readers would join them. Where it cannot, a shard
// has to end between them.
func (j *job) separate(entries []entry) bool {
	const reach = 1024
	if entries[0].keyHash != entries[1].keyHash {
		return true
	}
	other := slices.IndexFunc(entries[:min(len(entries), reach)], func(e entry) bool { return e.keyHash != entries[0].keyHash })
	if other < 0 || j.opts.NoShuffle {
		return false
	}
	entries[1], entries[other] = entries[other], entries[1]
	return true
}

func (j *job) run(ctx context.Context) error {
	if done, err := j.isDone(ctx); err != nil || (done && j.opts.DryRun) {
		return err
	} else if done {
		return j.target.DeleteLeftovers(ctx)
	}
	if j.opts.DryRun && j.target.manifest != nil && !j.target.isFinished() {
		j.in.warn("%s holds an unfinished pack, which this one resumes only if it is the same", j.target.URL(""))
		return nil
	}
	if err := j.target.admit(j.wholeID, j.opts); err != nil || j.opts.DryRun {
		return err
	}
	if err := j.clear(ctx); err != nil {
		return err
	}
	if err := j.writeShards(ctx); err != nil {
		return err
	}
	return j.publish(ctx, j.in.classes.names)
}

// isDone reports whether the dataset already is, or for an append ends in, exactly these shards. So a pack that was
// killed as it ended can be run again like any other, and an append is not made twice.
func (j *job) isDone(ctx context.Context) (bool, error) {
	if !j.target.isFinished() || j.opts.Overwrite {
		return false, nil
	}
	listed := slices.DeleteFunc(slices.Clone(j.target.manifest.Shards), func(entry catalog.Shard) bool { return !j.opts.ownsShard(entry.Name) })
	if j.opts.Append {
		listed = listed[max(0, len(listed)-len(j.shards)):]
	}
	if names := j.in.classes.names; names != nil && !slices.Equal(names, j.target.manifest.Classes) {
		return false, nil
	}
	if !slices.EqualFunc(j.shards, listed, func(s *shard, entry catalog.Shard) bool {
		return s.tarSize == entry.TarSize && j.target.files[entry.Name].Size == entry.Size
	}) {
		return false, nil
	}
	defer func() { j.packed = 0 }()
	for i, s := range j.shards {
		if j.opts.DryRun { // it has kept no content to compare
			break
		}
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
	chunkBytes := min(max(j.total*int64(max(1, j.opts.Parts))/leastChunks, 32<<10), catalog.ChunkBytes)
	w, err := tarshard.NewWriter(out, tarshard.WriterOptions{Compression: j.opts.Compression, ChunkSamples: catalog.SamplesFilling(chunkBytes, s.tarSize/int64(s.count))})
	if err != nil {
		return nil, err
	}
	before := j.packed
	if err := j.ledger.contents(ctx, s.entries, func(e entry, sample tarshard.Sample) error {
		j.packed += e.tarSize
		defer j.opts.Progress(j.packed, j.total)
		return w.Write(sample)
	}); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	j.packed = before + s.tarSize
	j.opts.Progress(j.packed, j.total)
	return w.Index(), nil
}
