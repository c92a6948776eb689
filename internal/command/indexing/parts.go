package indexing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

const requestsAtOnce = 32

// publishParts joins what the parts of a pack reported into one manifest. It reads no shard.
func publishParts(ctx context.Context, place dataset.Place, mark *catalog.Unfinished) (result Result, err error) {
	reports, err := readReports(ctx, place, mark)
	if err != nil {
		return result, err
	}
	files, _, err := place.Files(ctx, "", math.MaxInt)
	if err != nil {
		return result, err
	}
	whole := &catalog.Manifest{Fields: map[string]int64{}}
	for part, report := range reports {
		if whole.Classes == nil {
			whole.Classes = report.Classes
		}
		if report.Unfinished.Plan != mark.Plan || (report.Classes != nil && !slices.Equal(report.Classes, whole.Classes)) {
			return Result{}, fmt.Errorf("%s: part %d was packed from other files, classes or settings than the others", place.URL(""), part)
		}
		for _, shard := range report.Shards {
			if files[shard.Name].Size != shard.Size {
				return Result{}, fmt.Errorf("%s is missing or has changed (run pack --part %d/%d again)", place.URL(shard.Name), part, mark.Parts)
			}
			result.Shards, result.Samples, result.Bytes = result.Shards+1, result.Samples+shard.Samples, result.Bytes+shard.Size
		}
		for field, samples := range report.Fields {
			whole.Fields[field] += samples
		}
		whole.Shards, whole.ClassOrdered = append(whole.Shards, report.Shards...), whole.ClassOrdered || report.ClassOrdered
	}
	if result.Samples == 0 {
		return Result{}, fmt.Errorf("%s: no part has any samples", place.URL(""))
	}
	slices.SortFunc(whole.Shards, func(a, b catalog.Shard) int { return cmp.Or(len(a.Name)-len(b.Name), strings.Compare(a.Name, b.Name)) })
	if err := place.PutManifest(ctx, catalog.PackedSet, whole); err != nil {
		return Result{}, err
	}
	return result, place.DeleteLeftovers(ctx)
}

func readReports(ctx context.Context, place dataset.Place, mark *catalog.Unfinished) ([]*catalog.Manifest, error) {
	reports := make([]*catalog.Manifest, min(mark.Parts, catalog.MaxParts))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(requestsAtOnce)
	for part := range reports {
		group.Go(func() error {
			data, err := place.Read(ctx, catalog.PartName(part), catalog.MaxManifestBytes)
			if err == nil {
				reports[part], err = catalog.ParseManifest(data)
			}
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return fmt.Errorf("%s (run pack --part %d/%d again): %w", place.URL(catalog.PartName(part)), part, mark.Parts, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var missing []string
	for part, report := range reports {
		if report == nil || report.Unfinished == nil {
			missing = append(missing, fmt.Sprintf("%d/%d", part, mark.Parts))
		}
	}
	if missing == nil {
		return reports, nil
	}
	if strings.HasPrefix(missing[0], "0/") {
		missing[0] += fmt.Sprintf(" (or %d/%d)", mark.Parts, mark.Parts)
	}
	const shown = 20
	return nil, fmt.Errorf("%s: %d of %d parts are missing or unfinished, so nothing is published; run pack with --part %s", place.URL(""), len(missing), mark.Parts, strings.Join(missing[:min(len(missing), shown)], ", "))
}
