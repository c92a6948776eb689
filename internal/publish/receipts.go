package publish

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

const requestsAtOnce = 16

// A report lists the shards of a finished part, until they are published.
const reportEnding = ".part"

func receiptName(shard string) string { return catalog.Dir + "/" + shard + catalog.ReceiptEnding }

func reportName(part int) string { return fmt.Sprintf("%s/%06d%s", catalog.Dir, part, reportEnding) }

// readReceipt returns nil for a receipt that is missing or damaged.
func readReceipt(ctx context.Context, place dataset.Place, shard string) (*catalog.Manifest, error) {
	data, err := place.Read(ctx, receiptName(shard), 1<<20)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", place.URL(receiptName(shard)), err)
	}
	if receipt, _ := catalog.ParseManifest(data); receipt != nil && receipt.Unfinished != nil && len(receipt.Shards) == 1 && receipt.Shards[0].Name == shard {
		return receipt, nil
	}
	return nil, nil
}

// stemsOf lists the files beside the manifests, and returns the sorted stems of those with each ending.
func stemsOf(ctx context.Context, place dataset.Place) (byEnding map[string][]string, err error) {
	files, _, err := place.Files(ctx, catalog.Dir, math.MaxInt)
	byEnding = map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		ending := path.Ext(name)
		byEnding[ending] = append(byEnding[ending], strings.TrimSuffix(name, ending))
	}
	return byEnding, err
}

// unpublishedShards returns the shards that have a receipt and that the manifest does not list.
func unpublishedShards(ctx context.Context, place dataset.Place) ([]string, error) {
	stems, err := stemsOf(ctx, place)
	shards := stems[catalog.ReceiptEnding]
	if err != nil || shards == nil {
		return nil, err
	}
	manifest, err := place.Manifest(ctx, catalog.PackedSet)
	if err != nil && !errors.Is(err, catalog.ErrDamagedManifest) {
		return nil, err
	}
	listed := setOf(manifest.Files())
	return slices.DeleteFunc(shards, func(shard string) bool { return listed[shard] }), nil
}

// RefuseUnfinishedAppend fails if a folder has shards that an append wrote and never published. If they were indexed,
// running the append again would add their samples a second time.
func RefuseUnfinishedAppend(ctx context.Context, place dataset.Place) error {
	shards, err := unpublishedShards(ctx, place)
	if errors.Is(err, store.ErrUnsupported) || errors.Is(err, store.ErrDenied) { // somebody else's shards
		return nil
	}
	shards = slices.DeleteFunc(shards, catalog.IsStaged)
	if len(shards) > 0 {
		return fmt.Errorf("%s: an append to it is unfinished (run that pack --append again; or, to give it up, delete the shards from %s on and the files %s)",
			place.URL(""), shards[0], receiptName("*"))
	}
	return err
}

// Tidy deletes what a pack left when it was killed just after publishing. It leaves what a stopped pack can resume from.
func (l *Lock) Tidy(ctx context.Context) error {
	if shards, err := unpublishedShards(ctx, l.Place); err != nil || len(shards) > 0 {
		return err
	}
	return l.deleteReceipts(ctx)
}

// deleteReceipts deletes the receipts and reports of a pack that is published.
func (l *Lock) deleteReceipts(ctx context.Context) error {
	files, _, err := l.Files(ctx, catalog.Dir, math.MaxInt)
	if err != nil {
		return err
	}
	var names []string
	for name := range files {
		if strings.HasSuffix(name, catalog.ReceiptEnding) || strings.HasSuffix(name, reportEnding) {
			names = append(names, catalog.Dir+"/"+name)
		}
	}
	return l.Delete(ctx, names)
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}
