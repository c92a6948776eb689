package reader

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/pipeline"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

const (
	// alwaysTolerated bad samples never end a run that skips them, however small its dataset.
	alwaysTolerated = 10
	// leastCounted keeps a few bad samples at an epoch's start from counting as a large share.
	leastCounted = 1000
	// maxSkipWarnings is how many skipped samples are named in an epoch.
	maxSkipWarnings = 10
	// mostPadding is the share of rows that may be copies of others without a warning.
	mostPadding = 0.05
)

// lossPolicy decides what follows when samples are bad or filtered out.
type lossPolicy struct {
	opts *Options
	// isWholeEpoch says that this process has read the epoch from its start.
	isWholeEpoch bool
	lastFault    error
	hasWarned    bool // of padding
}

// apply counts a batch's bad samples in stats, which must have the rest of it, and returns the error that ends the run.
func (p *lossPolicy) apply(batch *pipeline.Batch, stats *Stats) error {
	if !p.opts.SkipBad && len(batch.Bad) > 0 {
		if errors.As(batch.Bad[0], &output.Mismatch{}) {
			return batch.Bad[0]
		}
		return setting.Errorf("%w (pass {on-error skip} to go on without it)", batch.Bad[0])
	}
	if !p.opts.SkipBad && batch.Damage != nil {
		return batch.Damage
	}
	for _, p.lastFault = range batch.Bad {
		stats.Skipped++
		if traced, isTraced := errors.AsType[*output.Raised](p.lastFault); isTraced && stats.Skipped == 1 {
			p.opts.Logger.Warn(fmt.Sprintf("skipped %v\n%s", p.lastFault, traced.Traceback))
		} else if stats.Skipped <= maxSkipWarnings {
			p.opts.Logger.Warn(fmt.Sprintf("skipped %v", p.lastFault))
		}
	}
	bad, seen, isLast := stats.Skipped, stats.Samples+stats.Skipped+stats.Filtered, batch.End.Step == 0
	counted := max(seen, leastCounted)
	if isLast && p.isWholeEpoch {
		counted = seen
	}
	tooMany := bad > alwaysTolerated && float64(bad) > p.opts.MaxBadShare*float64(counted)
	if tooMany || (bad > 0 && bad == counted && p.opts.MaxBadShare < 1) {
		return setting.Errorf("%d of %d samples are bad, past the limit of %g%% ({max-bad-share}); the last: %w", bad, seen, 100*p.opts.MaxBadShare, p.lastFault)
	}
	if isLast && bad > 0 {
		p.opts.Logger.Warn(fmt.Sprintf("epoch %d: skipped %s of %d", batch.Start.Epoch, english.Plural(int(bad), "bad sample", ""), seen))
	}
	if lost := seen - stats.Samples; float64(lost) > mostPadding*float64(counted) && p.opts.Padding != PaddingDrop && batch.Gaps < supply.GapsClosed && !p.hasWarned {
		p.hasWarned = true
		p.opts.Logger.Warn(setting.Sprintf("%d%% of the rows are padding: copies of other samples, in the place of filtered or skipped ones. Leave them out of the loss, or leave those samples out beforehand with {where} or {drop-keys}", 100*lost/seen))
	}
	return nil
}
