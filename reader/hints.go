package reader

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/shardctl/shardctl/hint"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch/retry"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// announceEvery is how often a prefetch service is told the position. The whole plan goes each time, so a service that
// was started again needs nothing else. Tests shorten it.
var announceEvery = 2 * time.Second

// processID tells this process's readers from those of other machines.
var processID = rand.Text()

// announcePlan keeps a prefetch service informed, if all the shards come from one. Reading never depends on it.
func (p *pipeline) announcePlan(at order.Position) {
	const timeout, patience = 30 * time.Second, 50
	service := p.reader.service()
	if service == nil {
		return
	}
	message := hint.Message{ClientID: fmt.Sprintf("%s-%p", processID, p.reader)}
	for {
		began := time.Now()
		message.PredictionID, message.Plan = fmt.Sprintf("epoch_%d_offset_%d", at.Epoch, at.Offset), p.planAt(at)
		ctx, cancel := context.WithTimeout(p.ctx, timeout)
		err := hint.Send(ctx, service.String(), message)
		cancel()
		if errors.Is(err, hint.ErrRefused) {
			p.reader.opts.Logger.Warn(fmt.Sprintf("reading goes on without hints: %v", err))
			return
		}
		pause := announceEvery
		if err == nil { // a large plan goes less often
			pause = min(max(pause, patience*time.Since(began)), 10*announceEvery)
		}
		select {
		case <-time.After(pause):
		case <-p.ctx.Done():
			return
		}
		// The reader fetches what it has planned by itself, so the service's work begins there.
		if planned := p.planned.Load(); planned != nil && planned.Epoch >= at.Epoch {
			at = *planned
		}
	}
}

// service is the URL, with its token, of the prefetch service that the shards come from, or nil. It sends no request:
// the replies that opened the dataset have told.
func (r *Reader) service() (service *url.URL) {
	for _, d := range r.datasets {
		for _, shard := range d.Shards {
			root := serviceOf(shard.Place)
			if root == nil || (service != nil && root.Host != service.Host) {
				return nil
			}
			service = root
		}
	}
	return service
}

func serviceOf(place dataset.Place) *url.URL {
	if remote, ok := place.Store.(*retry.Store); ok {
		if web, ok := remote.Store.(interface{ Service() *url.URL }); ok {
			return web.Service()
		}
	}
	return nil
}

func (p *pipeline) planAt(at order.Position) *hint.Plan {
	r, o := p.reader, &p.reader.opts
	if r.order == nil {
		epoch := at.Epoch
		if o.Epochs > 0 {
			epoch = min(epoch, int64(o.Epochs)-1)
		}
		shards, _ := p.shardsOfRank(seeded.New(o.Seed, uint64(epoch), 0, uint64(o.Rank)))
		return &hint.Plan{Epoch: epoch, Lanes: openShards, Datasets: []hint.Dataset{{Shards: servedNames(shards)}}}
	}
	plan := &hint.Plan{
		Seed: o.Seed, Epoch: at.Epoch, Offset: at.Offset, Rank: o.Rank, WorldSize: o.WorldSize, BatchSize: o.BatchSize,
		Tail: string(o.Tail), NoShuffle: o.NoShuffle, Lanes: o.Lanes, Window: o.Window, Redeal: o.Redeal, Epochs: o.Epochs,
	}
	for i, d := range r.datasets {
		described := hint.Dataset{Shards: servedNames(d.Shards)}
		if len(o.Weights) > 0 {
			described.Weight = o.Weights[i]
		}
		if r.selection != "" {
			for _, shard := range r.order.Shards(i) {
				described.Keep = append(described.Keep, shard.KeepBits())
			}
		}
		plan.Datasets = append(plan.Datasets, described)
	}
	return plan
}

// servedNames are the shards' paths on their server.
func servedNames(shards []*dataset.Shard) []string {
	names := make([]string, len(shards))
	for i, shard := range shards {
		if parsed, err := url.Parse(shard.URL()); err == nil {
			names[i] = strings.TrimPrefix(parsed.Path, "/")
		}
	}
	return names
}
