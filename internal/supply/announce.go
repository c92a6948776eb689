package supply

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
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// AnnounceEvery is how often a prefetch service is told the position. The whole plan goes each time, so a service that
// was started again needs nothing else. Tests shorten it.
var AnnounceEvery = 2 * time.Second

// processID tells this process's readers from those of other machines.
var processID = rand.Text()

// Announce keeps a prefetch service informed until ctx ends, if all the shards come from one. Reading never depends on
// it. planned tells how far the reader is fetching by itself, which is where the service's work begins.
func (c *Config) Announce(ctx context.Context, s Supply, planned func() Position) {
	const timeout, patience = 30 * time.Second, 50
	service := c.service()
	for service != nil && ctx.Err() == nil {
		began, plan := time.Now(), s.Hint(planned())
		if plan == nil {
			routine.Sleep(ctx, AnnounceEvery/20)
			continue
		}
		sending, cancel := context.WithTimeout(ctx, timeout)
		err := hint.Send(sending, service.String(), hint.Message{
			ClientID: fmt.Sprintf("%s-%p", processID, c), PredictionID: fmt.Sprintf("epoch_%d_offset_%d", plan.Epoch, plan.Offset), Plan: plan,
		})
		cancel()
		if errors.Is(err, hint.ErrRefused) {
			c.Log.Warn(fmt.Sprintf("reading goes on without hints: %v", err))
			return
		}
		pause := AnnounceEvery
		if err == nil { // a large plan goes less often
			pause = min(max(pause, patience*time.Since(began)), 10*AnnounceEvery)
		}
		routine.Sleep(ctx, pause)
	}
}

// service is the URL, with its token, of the prefetch service that the shards come from, or nil. It sends no request:
// the replies that opened the dataset have told.
func (c *Config) service() (service *url.URL) {
	for _, d := range c.Datasets {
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
	if served, ok := place.Store.(retry.Served); ok {
		return served.Service()
	}
	return nil
}

// ServedNames are the shards' paths on their server.
func ServedNames(shards []*dataset.Shard) []string {
	names := make([]string, len(shards))
	for i, shard := range shards {
		if parsed, err := url.Parse(shard.URL()); err == nil {
			names[i] = strings.TrimPrefix(parsed.Path, "/")
		}
	}
	return names
}
