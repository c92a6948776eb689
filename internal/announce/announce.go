// Package announce tells a prefetch service what a reader will read.
package announce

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
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// Every is how often a prefetch service is told the position. The whole plan goes each time, so a service that
// was started again needs nothing else. Tests shorten it.
var Every = 2 * time.Second

// processID tells this process's readers from those of other machines.
var processID = rand.Text()

// Run keeps a prefetch service informed until ctx ends, if all the shards come from one. Reading never depends on
// it. planned tells how far the reader is fetching by itself, which is where the service's work begins.
func Run(ctx context.Context, c *supply.Config, s supply.Supply, planned func() supply.Position) {
	const timeout, patience = 30 * time.Second, 50
	service := sharedService(c)
	for service != nil && ctx.Err() == nil {
		began, outlook := time.Now(), s.Outlook(planned())
		if outlook == nil {
			routine.Sleep(ctx, Every/20)
			continue
		}
		plan := Plan(outlook)
		sending, cancel := context.WithTimeout(ctx, timeout)
		err := hint.Send(sending, service.String(), hint.Message{
			ClientID: fmt.Sprintf("%s-%p", processID, c), PredictionID: fmt.Sprintf("epoch_%d_offset_%d", plan.Epoch, plan.Offset), Plan: plan,
		})
		cancel()
		if errors.Is(err, hint.ErrRefused) {
			c.Log.Warn(fmt.Sprintf("reading goes on without hints: %v", err))
			return
		}
		pause := Every
		if err == nil { // a large plan goes less often
			pause = min(max(pause, patience*time.Since(began)), 10*Every)
		}
		routine.Sleep(ctx, pause)
	}
}

// Plan is an outlook in the service's words.
func Plan(outlook *supply.Outlook) *hint.Plan {
	o, l := outlook.Order, outlook.Layout
	plan := &hint.Plan{
		Seed: o.Seed, Epoch: outlook.From.Epoch, Offset: outlook.From.Offset, Epochs: outlook.Passes, Rank: l.Rank, WorldSize: l.World,
		BatchSize: l.Batch, Tail: l.Tail.String(), NoShuffle: o.NoShuffle, Lanes: o.Lanes, Window: o.Window, Redeal: o.Redeal, Repeats: o.Repeats,
	}
	for _, source := range outlook.Sources {
		plan.Datasets = append(plan.Datasets, hint.Dataset{Shards: servedNames(source.Shards...), Weight: source.Weight, Keep: source.Keep})
	}
	for _, block := range outlook.Blocks {
		plan.Chunks = append(plan.Chunks, hint.Chunks{Shard: servedNames(block.Shard)[0], From: block.From, To: block.To})
	}
	return plan
}

// sharedService is the URL, with its token, of the prefetch service that the shards come from, or nil. It sends no request:
// the replies that opened the dataset have told.
func sharedService(c *supply.Config) (service *url.URL) {
	for _, d := range c.Datasets {
		for _, shard := range d.Shards {
			served, mayServe := shard.Place.Store.(retry.Served)
			if !mayServe {
				return nil
			}
			root := served.Service()
			if root == nil || (service != nil && root.Host != service.Host) {
				return nil
			}
			service = root
		}
	}
	return service
}

// servedNames are the shards' paths on their server.
func servedNames(shards ...*dataset.Shard) []string {
	names := make([]string, len(shards))
	for i, shard := range shards {
		if parsed, err := url.Parse(shard.URL()); err == nil {
			names[i] = strings.TrimPrefix(parsed.Path, "/")
		}
	}
	return names
}
