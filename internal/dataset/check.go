package dataset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/store"
)

// spotCheck looks for the 1st, 2nd, 4th, 8th… shard of a long pattern as it is added. A mistyped pattern then fails at
// once, and not after a million names have been looked up.
func (r *resolver) spotCheck(ctx context.Context, item int) error {
	shard := r.dataset.Shards[len(r.dataset.Shards)-1]
	if len(r.items) <= maxCheckedShards || bits.OnesCount(uint(item+1)) != 1 || shard.Digest != "" {
		return nil
	}
	_, err := shard.Place.Store.Stat(ctx, shard.Place.Path(shard.Name))
	if err == nil {
		return nil
	}
	return cmp.Or(r.checkShards(ctx), shard.check(store.Object{}, err)) // an earlier shard may be missing too
}

// checkShards finds a gap or a changed size before the first batch, and describes the shards that have no index.
func (r *resolver) checkShards(ctx context.Context) error {
	shards := r.dataset.Shards
	faults := make([]error, len(shards))
	group, stop := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for i, shard := range shards {
		f := r.folders[shard.Place]
		if err := f.listing.Wait(); err != nil && !cannotList(err) {
			faults[i] = err
			break
		}
		if object, found := f.files[shard.Name]; found && object.Version != "" {
			faults[i] = shard.check(object, nil)
		} else if (!r.dataset.Indexed || len(shards) <= maxCheckedShards || f.complete) && stop.Err() == nil {
			group.Go(func() error {
				faults[i] = shard.check(shard.Place.Store.Stat(ctx, shard.Place.Path(shard.Name)))
				return faults[i]
			})
		}
	}
	_ = group.Wait() // the first in order is reported, whichever came first
	for _, fault := range faults {
		if fault != nil {
			return fault
		}
	}
	if r.partlyIndexed {
		r.log.Warn("only some of the shards are indexed, so all are streamed without checksums or an exact order (shardctl index mends that)")
	}
	return ctx.Err()
}

func (s *Shard) check(object store.Object, err error) error {
	switch {
	case errors.Is(err, store.ErrNotFound) && s.Digest != "":
		return fmt.Errorf("%s: %w, though the manifest lists it", s.URL(), err)
	case errors.Is(err, store.ErrNotFound) && strings.ContainsAny(s.Name, "*?"):
		return fmt.Errorf("%s: %w (wildcards are not expanded; name the folder, or a range such as {000..146})", s.URL(), err)
	case err != nil:
		return fmt.Errorf("%s: %w", s.URL(), err)
	case s.Digest == "":
		s.Size, s.Version = object.Size, object.Version
		return nil
	}
	return s.CheckSize(object)
}

// CheckSize holds the size of an indexed shard in the store against the manifest.
func (s *Shard) CheckSize(object store.Object) error {
	if object.Size >= 0 && object.Size != s.Size {
		return fmt.Errorf("%s: it has %d bytes and the manifest says %d: it was cut short, or has changed since it was indexed", s.URL(), object.Size, s.Size)
	}
	return nil
}
