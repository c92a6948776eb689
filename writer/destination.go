package writer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

func receiptName(shard string) string { return catalog.Dir + "/" + shard + catalog.ReceiptEnding }

var packedShard = regexp.MustCompile(`^shard-([0-9]{1,15})\.tar(\.gz|\.zst)?$`)

// destination is what a pack finds where it is to write.
type destination struct {
	dataset.Place
	files    map[string]store.Object
	manifest *catalog.Manifest // of the packed set; nil if there is none
	receipts []string          // shards that have one
	sets     []string          // others that have a manifest
}

func inspect(ctx context.Context, place dataset.Place, opts *Options) (*destination, error) {
	d := &destination{Place: place}
	var err error
	if d.files, _, err = place.Files(ctx, "", math.MaxInt); errors.Is(err, store.ErrUnsupported) {
		return nil, fmt.Errorf("%s: a web server is read-only; pack into a folder or s3://", place.URL(""))
	} else if err != nil {
		return nil, err
	}
	maps.DeleteFunc(d.files, func(name string, _ store.Object) bool { return isClutter(name) })
	beside, _, err := place.Files(ctx, catalog.Dir, math.MaxInt)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(beside)) {
		if shard, ok := strings.CutSuffix(name, catalog.ReceiptEnding); ok && opts.ownsShard(shard) {
			d.receipts = append(d.receipts, shard)
		} else if set, ok := strings.CutSuffix(name, ".json"); ok && set != catalog.PackedSet {
			d.sets = append(d.sets, set)
		}
	}
	if d.manifest, err = place.Manifest(ctx, catalog.PackedSet); errors.Is(err, catalog.ErrDamagedManifest) && opts.Overwrite {
		err = nil
	}
	return d, err
}

func (d *destination) isFinished() bool { return d.manifest != nil && d.manifest.Unfinished == nil }

// nextNumber is that of the first shard that an append adds.
func (d *destination) nextNumber() (next int) {
	for _, shard := range d.manifest.Shards {
		if match := packedShard.FindStringSubmatch(shard.Name); match != nil {
			number, _ := strconv.Atoi(match[1])
			next = max(next, number+1)
		}
	}
	return next
}

// admit refuses a pack that would destroy or mix with something, unless the options say so.
func (d *destination) admit(plan string, opts *Options) error {
	refuse := func(why string, args ...any) error { return fmt.Errorf("%s: %s", d.URL(""), fmt.Sprintf(why, args...)) }
	isUnfinished := d.manifest != nil && !d.isFinished()
	switch names := slices.Sorted(maps.Keys(d.files)); {
	case isUnfinished && d.manifest.Unfinished.Plan == plan:
	case opts.Overwrite && len(d.sets) > 0:
		return refuse("it also holds the set %q, which --overwrite does not delete and readers would mix in (pack into another folder)", d.sets[0])
	case opts.Overwrite:
	case opts.Parts > 0 && (d.manifest != nil || len(names) > 0):
		return refuse("it holds a pack of other files or settings, or other files (every part needs the same source and flags, and a new folder)")
	case isUnfinished:
		return refuse("it holds an unfinished pack of other files or settings (run that one again, or pass --overwrite)")
	case opts.Append:
		listed := map[string]bool{}
		for _, name := range d.manifest.Files() {
			listed[name] = true
		}
		for _, name := range names {
			if catalog.IsShardName(name) && !listed[name] && !slices.Contains(d.receipts, name) && !slices.Contains(d.sets, catalog.SetOf(name)) {
				return refuse("%s is in no manifest, and readers would leave it out (run shardctl index before --append)", name)
			}
		}
	case d.manifest != nil:
		return refuse("it already holds a dataset (pass --overwrite to replace it, or --append to add to it)")
	case len(names) > 0:
		return refuse("it already holds other files, such as %s (pass --overwrite to pack beside them)", names[0])
	}
	return nil
}

// receipt returns what a shard's receipt says, or nil.
func (d *destination) receipt(ctx context.Context, shard string) (*catalog.Manifest, error) {
	data, err := d.Read(ctx, receiptName(shard), 1<<20)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", d.URL(receiptName(shard)), err)
	}
	if receipt, _ := catalog.ParseManifest(data); receipt != nil && receipt.Unfinished != nil && len(receipt.Shards) == 1 && receipt.Shards[0].Name == shard {
		return receipt, nil
	}
	return nil, nil
}

func inParallel(ctx context.Context, count int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}
