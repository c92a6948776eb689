package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

// beginPart marks the destination, as every part does that finds no mark. It withdraws what an earlier try of this
// part reported, unless all of that stands.
func (p *Publication) beginPart(ctx context.Context, shards []*Shard) error {
	if p.found.manifest == nil {
		if err := p.lock.PutManifest(ctx, catalog.PackedSet, &catalog.Manifest{Unfinished: p.partsMark()}); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(shards, func(s *Shard) bool { return !s.Reused }) {
		return nil
	}
	return p.lock.Delete(ctx, []string{reportName(p.opts.Part)})
}

func (p *Publication) partsMark() *catalog.Unfinished {
	return &catalog.Unfinished{Plan: p.job, Parts: p.opts.Parts}
}

// reportPart leaves the receipts, with which a retry writes nothing again.
func (p *Publication) reportPart(ctx context.Context, manifest *catalog.Manifest) error {
	manifest.Unfinished = p.partsMark()
	data, err := manifest.Encode()
	if err != nil {
		return err
	}
	return p.lock.Put(ctx, reportName(p.opts.Part), data)
}

// JoinParts publishes what the parts of a pack reported as one manifest, and returns that. It reads no shard.
func (l *Lock) JoinParts(ctx context.Context, mark *catalog.Unfinished) (*catalog.Manifest, error) {
	place := l.Place
	reports, err := readReports(ctx, place, mark)
	if err != nil {
		return nil, err
	}
	files, _, err := place.Files(ctx, "", math.MaxInt)
	if err != nil {
		return nil, err
	}
	whole := &catalog.Manifest{Fields: map[string]int64{}}
	for part, report := range reports {
		if whole.Classes == nil {
			whole.Classes = report.Classes
		}
		if report.Unfinished.Plan != mark.Plan || (report.Classes != nil && !slices.Equal(report.Classes, whole.Classes)) {
			return nil, fmt.Errorf("%s: part %d was packed from other files, classes or settings than the others", place.URL(""), part)
		}
		for _, shard := range report.Shards {
			if files[shard.Name].Size != shard.Size {
				return nil, fmt.Errorf("%s is missing or has changed (run pack --part %d/%d again)", place.URL(shard.Name), part, mark.Parts)
			}
		}
		for field, samples := range report.Fields {
			whole.Fields[field] += samples
		}
		whole.Shards, whole.ClassOrdered = append(whole.Shards, report.Shards...), whole.ClassOrdered || report.ClassOrdered
	}
	if len(whole.Shards) == 0 {
		return nil, fmt.Errorf("%s: no part has any samples", place.URL(""))
	}
	slices.SortFunc(whole.Shards, func(a, b catalog.Shard) int { return cmp.Or(len(a.Name)-len(b.Name), strings.Compare(a.Name, b.Name)) })
	if err := place.PutManifest(ctx, catalog.PackedSet, whole); err != nil {
		return nil, err
	}
	return whole, l.deleteReceipts(ctx)
}

func readReports(ctx context.Context, place dataset.Place, mark *catalog.Unfinished) ([]*catalog.Manifest, error) {
	reports := make([]*catalog.Manifest, min(mark.Parts, catalog.MaxParts))
	if err := inParallel(ctx, len(reports), func(ctx context.Context, part int) error {
		data, err := place.Read(ctx, reportName(part), catalog.MaxManifestBytes)
		if err == nil {
			reports[part], err = catalog.ParseManifest(data)
		}
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return fmt.Errorf("%s (run pack --part %d/%d again): %w", place.URL(reportName(part)), part, mark.Parts, err)
		}
		return nil
	}); err != nil {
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
