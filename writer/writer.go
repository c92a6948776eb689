package writer

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch/multipart"
	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/internal/source/measure"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/tarshard"
)

// estimateBytes is how much is held back at the start, to learn the size of a sample.
const estimateBytes = 8 << 20

// Writer packs samples that a program makes, in the order in which they come. Use it from one goroutine at a time.
type Writer struct {
	publication *publication
	stores      dataset.Stores
	ctx         context.Context
	cancel      context.CancelFunc
	finishing   *errgroup.Group
	uploading   context.Context // also done once a shard has failed

	lastKey        string
	knownKeys      []uint64 // the sorted hashes of those that an append may not add
	held           []tarshard.Sample
	samples, bytes int64
	fields         map[string]int64

	isResumable bool // its shards end only where it is told
	hasBegun    bool
	shard       *publish.Shard
	out         *multipart.Writer
	encoder     *tarshard.Writer
	measured    *measure.Builder
	err         error
}

// Create starts a dataset at dest. Of the options it takes those of shards, Append, RepeatKeys, Overwrite, NoFsync, S3 and
// Logger. ctx governs all of the writing. Readers see none of the samples before Close has succeeded. Other
// writers to dest are refused until Close or Abort.
func Create(ctx context.Context, dest string, opts Options) (*Writer, error) {
	forPack := opts
	forPack.ShardSize, forPack.ShardSamples, forPack.Compression, forPack.Append, forPack.Overwrite, forPack.NoFsync = 0, 0, "", false, false, false
	forPack.S3, forPack.Logger, forPack.NoShuffle, forPack.RepeatKeys = s3.Options{}, nil, false, false
	if !reflect.ValueOf(forPack).IsZero() {
		return nil, fmt.Errorf("%w: Create takes the options of shards, Append, RepeatKeys, Overwrite, NoFsync, S3 and Logger; the others are for Pack", ErrOptions)
	}
	// Samples cannot be told in advance to be the same, so the plan is unique and nothing is resumed.
	return start(ctx, dest, "", &opts, func(w *Writer) (err error) {
		if err := w.publication.Lock(ctx, ""); err != nil {
			return err
		}
		if err := w.publication.Admit(rand.Text(), ""); err != nil {
			return err
		}
		w.knownKeys, err = w.publication.knownKeys(ctx)
		return err
	})
}

func start(ctx context.Context, dest, job string, opts *Options, claim func(*Writer) error) (_ *Writer, err error) {
	w := &Writer{fields: map[string]int64{}, isResumable: job != ""}
	w.ctx, w.cancel = context.WithCancel(ctx)
	w.finishing, w.uploading = errgroup.WithContext(w.ctx)
	w.finishing.SetLimit(maxFinishing)
	if w.publication, err = newPublication(ctx, &w.stores, dest, job, opts); err == nil {
		err = claim(w)
	}
	if err != nil {
		w.Abort()
		return nil, err
	}
	return w, nil
}

// Write adds a sample, and keeps none of its bytes. A sample that would not read back as it is, or whose key an append
// finds in the dataset, gets an error, and the Writer stays usable; any other error is final.
func (w *Writer) Write(sample tarshard.Sample) error {
	if w.err != nil {
		return w.err
	}
	if err := sample.Check(w.lastKey); err != nil {
		return err
	}
	if _, isKnown := slices.BinarySearch(w.knownKeys, xxhash.Sum64String(sample.Key)); isKnown {
		return setting.Errorf("%s already has the key %q, and readers would get both samples ({repeat-keys} adds it all the same)", w.publication.Place().URL(""), sample.Key)
	}
	w.lastKey, w.samples, w.bytes = sample.Key, w.samples+1, w.bytes+tarSizeOf(sample)
	for _, field := range sample.Fields {
		w.fields[field.Name]++
	}
	if w.shard == nil && w.bytes < estimateBytes {
		sample.Fields = slices.Clone(sample.Fields)
		for i := range sample.Fields {
			sample.Fields[i].Data = bytes.Clone(sample.Fields[i].Data)
		}
		w.held = append(w.held, sample)
		return nil
	}
	return w.fail(w.store(append(w.held, sample)))
}

func tarSizeOf(sample tarshard.Sample) (size int64) {
	for _, field := range sample.Fields {
		size += tarshard.FieldSize(sample.Key, field.Name, int64(len(field.Data)))
	}
	return size
}

func (w *Writer) begin() error {
	if w.hasBegun {
		return nil
	}
	w.hasBegun = true
	return w.publication.Begin(w.ctx)
}

func (w *Writer) store(samples []tarshard.Sample) (err error) {
	w.held = nil
	if err := w.begin(); err != nil { // not before, so that a program which fails at once destroys nothing
		return err
	}
	for _, sample := range samples {
		size := tarSizeOf(sample)
		if w.out == nil || (!w.isResumable && !w.publication.hasRoom(w.shard, size)) {
			if err := w.endShard(); err != nil {
				return err
			}
			w.shard = w.publication.AddShard()
			w.measured = new(measure.Builder)
			w.shard.SaveColumns = w.measured.Save
			w.out = w.publication.Create(w.uploading, w.shard)
			opts := tarshard.WriterOptions{Compression: w.publication.opts.Compression, ChunkSamples: catalog.SamplesFilling(catalog.ChunkBytes, w.bytes/w.samples)}
			if w.encoder, err = tarshard.NewWriter(w.out, opts); err != nil {
				return err
			}
		}
		w.shard.Samples, w.shard.TarSize = w.shard.Samples+1, w.shard.TarSize+size
		w.measured.Sample(sample)
		if err := w.encoder.Write(sample); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) endShard() error {
	if w.out == nil {
		return nil
	}
	if err := w.encoder.Close(); err != nil {
		return err
	}
	shard, index, out := w.shard, w.encoder.Index(), w.out
	w.out = nil
	w.finishing.Go(func() error { return w.publication.Commit(w.uploading, shard, index, out) })
	return nil
}

// fail makes an error final.
func (w *Writer) fail(err error) error {
	if err != nil {
		err = cmp.Or(context.Cause(w.uploading), err) // an earlier shard's failure comes first
		w.Abort()
		w.err = err
	}
	return err
}

// Close finishes the shards and writes the manifest.
func (w *Writer) Close() (Result, error) {
	defer w.Abort()
	return w.publish(nil)
}

func (w *Writer) publish(classes []string) (Result, error) {
	if w.err != nil {
		return Result{}, w.err
	}
	if w.samples == 0 && len(w.publication.Shards) == 0 && w.publication.opts.Parts == 0 {
		return Result{}, w.fail(errors.New("no samples were written"))
	}
	err := w.store(w.held)
	if err == nil {
		err = w.endShard()
	}
	if w.fail(err) != nil {
		return Result{}, w.err
	}
	if err = w.finishing.Wait(); err == nil {
		err = w.publication.Publish(w.ctx, classes)
	}
	w.err = err
	if err != nil {
		return Result{}, err
	}
	return w.publication.totals(w.fields), nil
}

// Abort stops without a manifest, and leaves a dataset that was there as it was. It does nothing after Close.
func (w *Writer) Abort() {
	w.cancel()
	if w.out != nil {
		w.out.Abort()
		w.out = nil
	}
	_ = w.finishing.Wait() // they were cancelled
	if w.publication != nil {
		if !w.isResumable {
			w.publication.Discard(w.ctx)
		}
		w.publication.Close(w.ctx)
	}
	w.stores.Close()
	w.err = cmp.Or(w.err, errors.New("the writer is closed"))
}
