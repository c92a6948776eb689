package hint

import (
	"context"
	"sync"

	"github.com/shardctl/shardctl/internal/fetch"
)

const (
	// loadsAtOnce is high, so that reads from the cache go on while others wait for a store that does not answer.
	loadsAtOnce = 512
	maxReads    = 1024
	maxPosts    = 16
)

type server struct {
	servedFiles
	ctx        context.Context
	token      string
	fetcher    *fetch.Fetcher
	keys       keyTable
	prefetcher *prefetcher
	metrics    *metrics

	reads, posts chan struct{} // an item for each request under way
	inUse        sync.RWMutex  // read-locked by each request, since closing an http.Server waits for none
}
