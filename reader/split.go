package reader

import (
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// resumedByPosition has the *parts of the open readers that are split by position only because their state was. Seldom
// is the validation reader restored too, and by key it would take samples that the other trains on.
var resumedByPosition sync.Map

func (p *parts) noteSplit() {
	if p.opts.SplitBy == "" && p.indexed != nil && p.indexed.IsSplitByPosition() {
		resumedByPosition.Store(p, nil)
	} else {
		resumedByPosition.Delete(p)
	}
}

func (p *parts) checkOtherSide() error {
	if p.opts.Split == "" || p.opts.SplitBy != "" || p.indexed.IsSplitByPosition() {
		return nil
	}
	for key := range resumedByPosition.Range {
		if other := key.(*parts); other.opts.Split != p.opts.Split && slices.ContainsFunc(other.source.Datasets, p.reads) {
			return setting.Errorf("the %s side was restored from a state that is split by position, and this side is split by key, so they would share samples (give both {split-by position})", other.opts.Split)
		}
	}
	return nil
}

func (p *parts) reads(other fetch.Dataset) bool {
	first := p.source.Datasets[0].Shards[0].ID()
	return slices.ContainsFunc(other.Shards, func(shard *dataset.Shard) bool { return shard.ID() == first })
}
