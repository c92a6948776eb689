package publish

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/store"
)

// Options describes a pack.
type Options struct {
	Append, Overwrite, NoFsync bool
	// Part I of N writes the shards numbered I, I+N, I+2N and so on, and touches no others.
	Part, Parts int
	// Extension ends the shards' names.
	Extension string
	// MadeBy goes into the manifest.
	MadeBy string
	// IsClutter tells the files that do not keep a folder from counting as empty.
	IsClutter func(name string) bool
}

var packedShard = regexp.MustCompile(`^shard-([0-9]{1,15})\.tar(\.gz|\.zst)?$`)

// shardNumber is -1 for a name that pack does not give.
func shardNumber(name string) int {
	match := packedShard.FindStringSubmatch(name)
	if match == nil {
		return -1
	}
	number, _ := strconv.Atoi(match[1])
	return number
}

func (o *Options) ownsShard(name string) bool {
	return o.Parts == 0 || (shardNumber(name) >= 0 && shardNumber(name)%o.Parts == o.Part)
}

// destination is what a pack finds where it is to write.
type destination struct {
	dataset.Place
	files    map[string]store.Object
	manifest *catalog.Manifest // of the packed set; nil if there is none
	receipts []string          // this pack's or part's shards that have one
	sets     []string          // others that have a manifest
}

func inspect(ctx context.Context, place dataset.Place, opts *Options) (*destination, error) {
	d := &destination{Place: place}
	var err error
	if place.IsReadOnly() {
		return nil, fmt.Errorf("%s: %w; pack into a folder or a bucket", place.URL(""), ErrReadOnly)
	}
	if d.files, _, err = place.Files(ctx, "", math.MaxInt); err != nil {
		return nil, err
	}
	stems, err := stemsOf(ctx, place)
	if err != nil {
		return nil, err
	}
	d.receipts = slices.DeleteFunc(stems[catalog.ReceiptEnding], func(shard string) bool { return !opts.ownsShard(shard) })
	d.sets = slices.DeleteFunc(stems[".json"], func(set string) bool { return set == catalog.PackedSet })
	if d.manifest, err = place.Manifest(ctx, catalog.PackedSet); errors.Is(err, catalog.ErrDamagedManifest) && opts.Overwrite {
		err = nil
	}
	return d, err
}

func (d *destination) isFinished() bool { return d.manifest != nil && d.manifest.Unfinished == nil }

func (d *destination) isUnfinished() bool { return d.manifest != nil && d.manifest.Unfinished != nil }

// isReadable reports whether a reader finds a dataset here, with or without a manifest.
func (d *destination) isReadable() bool {
	return d.isFinished() || (d.manifest == nil && slices.ContainsFunc(slices.Collect(maps.Keys(d.files)), catalog.IsShardName))
}

// admit refuses a pack that would destroy or mix with something, unless the options say so.
func (d *destination) admit(job string, opts *Options) error {
	refuse := func(why string, args ...any) error {
		return fmt.Errorf("%s: %s", d.URL(""), setting.Sprintf(why, args...))
	}
	switch names := slices.DeleteFunc(slices.Sorted(maps.Keys(d.files)), opts.IsClutter); {
	case d.isUnfinished() && d.manifest.Unfinished.Plan == job:
	case opts.Overwrite && len(d.sets) > 0:
		return refuse("it also holds the set %q, which {overwrite} does not delete and readers would mix in (pack into another folder)", d.sets[0])
	case opts.Overwrite:
	case opts.Parts > 0 && (d.manifest != nil || len(names) > 0):
		return refuse("it holds a pack of other files or settings, or other files (every part needs the same source and flags, and a new folder)")
	case d.isUnfinished():
		return refuse("it holds an unfinished pack of other files or settings (run that one again, or pass {overwrite})")
	case opts.Append:
		listed := setOf(d.manifest.Files())
		for _, name := range names {
			if catalog.IsShardName(name) && !listed[name] && !slices.Contains(d.receipts, name) && !slices.Contains(d.sets, catalog.SetOf(name)) {
				return refuse("%s is in no manifest, and readers would leave it out (run shardctl index before {append})", name)
			}
		}
	case d.manifest != nil:
		return refuse("it already holds a dataset (pass {overwrite} to replace it, or {append} to add to it)")
	case len(names) > 0:
		return refuse("it already holds other files, such as %s (pass {overwrite} to pack beside them)", names[0])
	}
	return nil
}
