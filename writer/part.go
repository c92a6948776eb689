package writer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

// Part I of N writes the shards numbered I, I+N, I+2N and so on, and touches no others.

func (o *Options) shardNumber(nth int) int { return o.Part + nth*max(1, o.Parts) }

func (o *Options) ownsShard(name string) bool {
	match := packedShard.FindStringSubmatch(name)
	if match == nil || o.Parts == 0 {
		return o.Parts == 0
	}
	number, _ := strconv.Atoi(match[1])
	return number%o.Parts == o.Part
}

// settings spells out the options that decide the shards' content.
func (o *Options) settings() string {
	return fmt.Sprintf("%v %q", []any{o.ShardSize, o.ShardSamples, o.Seed, o.NoShuffle, o.Check, o.Resize, o.Quality, o.RestartMarkers, o.SequenceLength, o.Parts, o.Incomplete == Skip},
		[]any{o.Compression, o.KeyColumn, o.ClassColumn, o.CaptionColumn, o.KeepKeys, o.DropKeys, o.Fields})
}

func digestOf(values ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, values...)))
}

// markForParts makes readers refuse the destination. Every part writes the same mark, unless it finds it there.
func (p *publication) markForParts(ctx context.Context) error {
	const tries, pause = 100, 50 * time.Millisecond
	for try := 1; ; try++ {
		manifest, err := p.target.Manifest(ctx, catalog.PackedSet) // anew, as listing the source may have taken hours
		switch {
		case err != nil:
			return err
		case manifest != nil && (manifest.Unfinished == nil || manifest.Unfinished.Plan != p.wholeID):
			return fmt.Errorf("%s: another pack has written to it meanwhile, of other files or settings", p.target.URL(""))
		case manifest != nil:
			return nil
		}
		err = p.target.PutManifest(ctx, catalog.PackedSet, &catalog.Manifest{Unfinished: &catalog.Unfinished{Plan: p.wholeID, Parts: p.opts.Parts}})
		if _, isBusy := errors.AsType[*store.Transient](err); !isBusy || p.target.IsRemote() || try == tries {
			return err
		}
		time.Sleep(pause) // another part has the file's lock
	}
}

// beginPart withdraws what an earlier try of this part reported, unless all of that stands.
func (p *publication) beginPart(ctx context.Context) error {
	if err := p.markForParts(ctx); err != nil || !slices.ContainsFunc(p.shards, func(s *shard) bool { return !s.reused }) {
		return err
	}
	return p.target.Delete(ctx, []string{catalog.PartName(p.opts.Part)})
}

// reportPart leaves the receipts, with which a retry writes nothing again.
func (p *publication) reportPart(ctx context.Context, manifest *catalog.Manifest) error {
	manifest.Unfinished = &catalog.Unfinished{Plan: p.wholeID, Parts: p.opts.Parts}
	data, err := manifest.Encode()
	if err != nil {
		return err
	}
	return p.target.Put(ctx, catalog.PartName(p.opts.Part), data)
}
