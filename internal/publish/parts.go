package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/store"
)

// beginPart marks the destination, as every part does that finds no mark. It withdraws what an earlier try of this
// part reported, unless all of that stands.
func (p *Publication) beginPart(ctx context.Context) error {
	if p.found.manifest == nil {
		if err := p.lock.PutManifest(ctx, catalog.PackedSet, &catalog.Manifest{Unfinished: p.partsMark()}); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(p.Shards, func(s *Shard) bool { return !s.Reused }) {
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

// JoinIfLast follows Close. It publishes a pack whose parts have all reported, or waits for another part to do so. With
// waits it does that for as long as a part is missing too.
func (p *Publication) JoinIfLast(ctx context.Context, waits bool) error {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		stems, err := stemsOf(ctx, p.Place())
		if err != nil {
			return err
		}
		if isPublished, err := p.isPublished(ctx); isPublished || err != nil {
			return err
		}
		if len(stems[reportEnding]) == p.opts.Parts {
			if err := p.join(ctx); !errors.Is(err, ErrLocked) {
				return err
			}
		} else if !waits {
			return nil
		}
		routine.Sleep(ctx, pause/2+rand.N(pause)) // two that try at once may both give way
	}
}

func (p *Publication) isPublished(ctx context.Context) (bool, error) {
	manifest, err := p.Place().Manifest(ctx, catalog.PackedSet)
	isOurs := manifest != nil && (manifest.MadeBy == p.opts.MadeBy || (manifest.Unfinished != nil && manifest.Unfinished.Plan == p.job))
	if err != nil || !isOurs {
		return false, cmp.Or(err, ctx.Err(), fmt.Errorf("%s: another writer has replaced what this one wrote", p.Place().URL("")))
	}
	return manifest.Unfinished == nil, ctx.Err()
}

func (p *Publication) join(ctx context.Context) error {
	lock, err := Acquire(ctx, p.Place(), LockOptions{Sets: []string{catalog.PackedSet}, NoFsync: p.opts.NoFsync, Log: p.log})
	if err != nil {
		return err
	}
	defer lock.Release(ctx)
	if isPublished, err := p.isPublished(ctx); isPublished || err != nil {
		return err
	}
	_, err = lock.JoinParts(ctx, p.partsMark())
	return err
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
	whole := &catalog.Manifest{Fields: map[string]int64{}, MadeBy: reports[0].MadeBy}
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
	if err := routine.Each(ctx, requestsAtOnce, reports, func(ctx context.Context, part int, _ *catalog.Manifest) error {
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
