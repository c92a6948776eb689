package writer

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/publish"
	"github.com/shardctl/shardctl/internal/source/filename"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// maxFinishing is how many shards may still be uploading while the next is packed.
const maxFinishing = 8

// publication is the shards that Pack or a Writer fills, and their way to the destination.
type publication struct {
	*publish.Publication
	opts *Options
}

func newPublication(ctx context.Context, stores *dataset.Stores, dest, madeBy string, opts *Options) (*publication, error) {
	if err := opts.complete(); err != nil {
		return nil, err
	}
	stores.S3, stores.Log = opts.S3, opts.Logger
	place, err := stores.Folder(ctx, dest)
	if err != nil {
		return nil, err
	}
	opened, err := publish.Open(ctx, place, publish.Options{
		Append: opts.Append, Overwrite: opts.Overwrite, NoFsync: opts.NoFsync, Part: opts.Part, Parts: opts.Parts,
		Extension: opts.Compression.Extension(), MadeBy: madeBy, IsClutter: filename.IsClutter,
	}, opts.Logger)
	if err != nil {
		return nil, err
	}
	return &publication{Publication: opened, opts: opts}, nil
}

// knownKeys returns the sorted hashes of the keys that may not be added.
func (p *publication) knownKeys(ctx context.Context) ([]uint64, error) {
	if p.opts.RepeatKeys {
		return nil, nil
	}
	hashes, err := p.KeyHashes(ctx)
	if err != nil {
		return nil, setting.Errorf("the new keys cannot be compared with the old ({repeat-keys} appends without that): %w", err)
	}
	return hashes, nil
}

func (p *publication) hasRoom(s *publish.Shard, sampleSize int64) bool {
	return (p.opts.ShardSamples == 0 || s.Samples < p.opts.ShardSamples) && (p.opts.ShardSize == 0 || s.TarSize+sampleSize <= p.opts.ShardSize)
}

func (p *publication) totals(fields map[string]int64) Result {
	result := Result{Shards: len(p.Shards), Fields: fields}
	for _, s := range p.Shards {
		result.Samples, result.TarBytes, result.Bytes = result.Samples+int64(s.Samples), result.TarBytes+s.TarSize, result.Bytes+s.Entry.Size
		if s.Reused {
			result.Reused++
		}
	}
	return result
}

// settings spells out the options that decide the shards' content.
func (o *Options) settings() string {
	settings := fmt.Sprintf("%v %q", []any{o.ShardSize, o.ShardSamples, o.Seed, o.NoShuffle, o.Check, o.Resize, o.Quality, o.RestartMarkers, o.SequenceLength, o.Parts, o.Incomplete == Skip},
		[]any{o.Compression, o.KeyColumn, o.ClassColumn, o.CaptionColumn, o.KeepKeys, o.DropKeys, o.Fields})
	// Newer options count only where they are set, so that a pack which an earlier release began still resumes.
	if o.Header != nil || o.SeparatePictures || o.Delimiter+o.Quotes+o.Encoding+o.LabelsRoot != "" {
		settings += fmt.Sprintf(" %#v", []any{o.Header, o.Delimiter, o.Quotes, o.Encoding, o.LabelsRoot, o.SeparatePictures})
	}
	if o.RepeatedRows != "" {
		settings += " repeated rows " + string(o.RepeatedRows)
	}
	if media := o.forSource().Settings; media.ChangesVideo() || o.Segments != nil || o.CutEvery > 0 {
		settings += fmt.Sprintf(" media %v %q %v", media, o.Segments, o.CutEvery)
	}
	if o.Where != "" {
		settings += fmt.Sprintf(" where %q", o.Where)
	}
	return settings
}

func digestOf(values ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, values...)))
}
