package writer

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/spool"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// job is one pack.
type job struct {
	*publication
	in     *source.Intake
	spool  *spool.Spool
	starts []int // of each shard, among the spool's entries

	packed, total int64
}

// plan cuts the samples into shards.
func (j *job) plan() {
	entries := j.spool.Entries
	var open *publish.Shard
	for i := range entries {
		isApart := i == 0 || j.separate(entries[i-1:])
		if open == nil || !isApart || !j.hasRoom(open, entries[i].TarSize) {
			open = j.AddShard()
			j.starts, j.total = append(j.starts, i), j.total+open.TarSize
		}
		open.Samples++
		open.TarSize, j.total = open.TarSize+entries[i].TarSize, j.total+entries[i].TarSize
	}
}

// separate swaps in a later sample if the first two have the same key, since readers would join those into one. It
// returns false if it cannot, and a shard must then end between them.
func (j *job) separate(entries []spool.Entry) bool {
	const reach = 1024
	if entries[0].KeyHash != entries[1].KeyHash {
		return true
	}
	other := slices.IndexFunc(entries[:min(len(entries), reach)], func(e spool.Entry) bool { return e.KeyHash != entries[0].KeyHash })
	if other < 0 || j.opts.NoShuffle {
		return false
	}
	entries[1], entries[other] = entries[other], entries[1]
	return true
}

func (j *job) run(ctx context.Context) error {
	var allParts string // what they have in common
	if j.opts.Parts > 0 {
		allParts = digestOf(j.opts.settings(), j.in.WholeDigest.Sum64())
	}
	if err := j.lock(ctx, allParts); err != nil {
		return err
	}
	j.plan()
	j.warnOfTinyShards()
	if done, err := j.isDone(ctx); err != nil || (done && j.opts.DryRun) {
		return err
	} else if done {
		return j.Tidy(ctx)
	}
	if j.opts.DryRun && j.IsUnfinished() {
		j.in.Warn("%s holds an unfinished pack, which this one resumes only if it is the same", j.Place().URL(""))
		return nil
	}
	plan := digestOf(j.opts.settings(), j.opts.Part, j.FirstNumber, j.in.Version, j.spool.Digest.Sum64(), j.in.Classes.Names)
	if err := j.Admit(plan, allParts); err != nil {
		return err
	}
	if err := j.refuseKnownKeys(ctx); err != nil {
		return err
	}
	if j.opts.DryRun {
		return nil
	}
	if err := j.Begin(ctx); err != nil {
		return err
	}
	if err := j.writeShards(ctx); err != nil {
		return err
	}
	return j.Publish(ctx, j.in.Classes.Names)
}

func (j *job) refuseKnownKeys(ctx context.Context) error {
	known, err := j.knownKeys(ctx)
	if err != nil {
		return err
	}
	var repeated []spool.Entry
	for _, e := range j.spool.Entries {
		if _, isKnown := slices.BinarySearch(known, e.KeyHash); isKnown {
			repeated = append(repeated, e)
		}
	}
	if repeated == nil {
		return nil
	}
	example, err := j.spool.Read(repeated[0])
	return cmp.Or(err, setting.Errorf("%s already has %s that this append adds, such as %q, and readers would get both samples "+
		"({drop-keys} takes the output of shardctl ls DEST, and leaves those out; {repeat-keys} adds them all the same)", j.Place().URL(""), english.Plural(len(repeated), "key", ""), example.Key))
}

// lock comes after the source is listed, since only then can a part tell the other parts of its job from strangers.
func (j *job) lock(ctx context.Context, allParts string) error {
	if j.opts.DryRun {
		return nil
	}
	classes := j.Base.Classes
	if err := j.Lock(ctx, allParts); err != nil {
		return err
	}
	if !slices.Equal(classes, j.Base.Classes) {
		return fmt.Errorf("%s: another writer changed its classes while the source was being read (run this again)", j.Place().URL(""))
	}
	return nil
}

// isDone reports whether the dataset already is, or for an append ends in, exactly these shards. So a pack that was
// killed as it ended can be run again like any other, and an append is not made twice.
func (j *job) isDone(ctx context.Context) (bool, error) {
	listed, areAlike := j.Lookalikes(j.in.Classes.Names)
	if !areAlike {
		return false, nil
	}
	defer func() { j.packed = 0 }()
	for i := range j.Shards {
		if j.opts.DryRun { // it has kept no content to compare
			break
		}
		if index, err := j.encode(ctx, i, io.Discard, func(spool.Entry, tarshard.Sample) {}); err != nil || listed[i].CheckIndex(index) != nil {
			return false, err
		}
	}
	for i, s := range j.Shards {
		s.Entry, s.Reused = listed[i], true
	}
	return true, nil
}

// writeShards packs one shard at a time, while the ones before it finish uploading.
func (j *job) writeShards(ctx context.Context) error {
	finishing, ctx := errgroup.WithContext(ctx)
	finishing.SetLimit(maxFinishing)
	for i, s := range j.Shards {
		if s.Reused {
			j.packed += s.TarSize
			continue
		}
		out := j.Create(ctx, s)
		columns := &shardColumns{source: j.in.AddedColumns}
		s.SaveColumns = columns.save
		index, err := j.encode(ctx, i, out, columns.add)
		if err != nil {
			out.Abort()
			return cmp.Or(finishing.Wait(), err)
		}
		finishing.Go(func() error { return j.Commit(ctx, s, index, out) })
	}
	return finishing.Wait()
}

func (j *job) encode(ctx context.Context, nth int, out io.Writer, observe func(spool.Entry, tarshard.Sample)) ([]byte, error) {
	s := j.Shards[nth]
	// Two ranks may both fetch the chunk where their shares meet. A small dataset gets small chunks to keep that cheap.
	const leastChunks = 2048
	chunkBytes := min(max(j.total*int64(max(1, j.opts.Parts))/leastChunks, 32<<10), catalog.ChunkBytes)
	w, err := tarshard.NewWriter(out, tarshard.WriterOptions{Compression: j.opts.Compression, ChunkSamples: catalog.SamplesFilling(chunkBytes, s.TarSize/int64(s.Samples))})
	if err != nil {
		return nil, err
	}
	before := j.packed
	if err := j.spool.Contents(ctx, j.spool.Entries[j.starts[nth]:][:s.Samples], func(e spool.Entry, sample tarshard.Sample) error {
		j.packed += e.TarSize
		defer j.opts.Progress(j.packed, j.total)
		observe(e, sample)
		return w.Write(sample)
	}); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	j.packed = before + s.TarSize
	j.opts.Progress(j.packed, j.total)
	return w.Index(), nil
}
