package fetch

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/store"
)

// maxProbeWait bounds how long requests wait to learn whether their server takes ranges.
const maxProbeWait = time.Second

// rangeGetter reads ranges from stores. Where a server ignores them and sends whole files, it reads from a spool, or
// each range would cost all the bytes before it.
type rangeGetter struct {
	servers sync.Map // a *rangeSupport for each store.Store
	spool   *spool
}

// rangeSupport is what the last reply to a range said of its server.
type rangeSupport struct {
	isIgnoring atomic.Bool
	isProbing  atomic.Bool
	learning   sync.Once
	known      chan struct{} // is closed by the first reply
}

// get reads so many bytes from an offset, or all from there with a length of 0.
func (g *rangeGetter) get(ctx context.Context, file remoteFile, offset, length int64) (io.ReadCloser, store.Object, error) {
	request := func(ctx context.Context, offset, length int64) (io.ReadCloser, store.Object, error) {
		return file.place.Store.Get(ctx, file.place.Path(file.name), store.Range{Offset: offset, Length: length, Version: file.version})
	}
	if !file.place.IsRemote() || file.size <= 0 || (offset == 0 && length == 0) {
		return request(ctx, offset, length)
	}
	server, isWhole, end := g.supportOf(file.place.Store), offset == 0 && length == file.size, file.size
	if length > 0 {
		end = offset + length
	}
	if offset > 0 {
		server.awaitProbe(ctx)
	}
	var download func(context.Context) (io.ReadCloser, store.Object, error)
	if server.isIgnoring.Load() && !isWhole {
		// It asks for a range, since a CDN may take them again once it has the file.
		download = func(ctx context.Context) (io.ReadCloser, store.Object, error) {
			return server.learn(request(ctx, 0, file.size))
		}
	}
	if spooled := g.spool.use(ctx, file, download); spooled != nil {
		return spooled.open(ctx, offset, end)
	}
	body, object, err := server.learn(request(ctx, offset, length))
	if err == nil && download == nil && !isWhole && httpx.SupportOf(body) == httpx.RangesIgnored {
		_ = body.Close() // nothing was read
		return g.get(ctx, file, offset, length)
	}
	return body, object, err
}

// read fills data from an offset.
func (g *rangeGetter) read(ctx context.Context, file remoteFile, offset int64, data []byte) error {
	body, _, err := g.get(ctx, file, offset, int64(len(data)))
	if err == nil {
		defer body.Close()
		_, err = io.ReadFull(body, data)
	}
	return err
}

func (g *rangeGetter) supportOf(s store.Store) *rangeSupport {
	support, ok := g.servers.Load(s)
	if !ok {
		support, _ = g.servers.LoadOrStore(s, &rangeSupport{known: make(chan struct{})})
	}
	return support.(*rangeSupport)
}

// awaitProbe lets one request go ahead of the others, unless an index has shown already what the server does.
func (s *rangeSupport) awaitProbe(ctx context.Context) {
	if s.isProbing.Swap(true) {
		select {
		case <-s.known:
		case <-time.After(maxProbeWait):
		case <-ctx.Done():
		}
	}
}

func (s *rangeSupport) learn(body io.ReadCloser, object store.Object, err error) (io.ReadCloser, store.Object, error) {
	support := httpx.SupportOf(body)
	if support != httpx.RangesUnknown {
		s.isIgnoring.Store(support == httpx.RangesIgnored)
	}
	if support != httpx.RangesUnknown || err != nil {
		s.learning.Do(func() { close(s.known) })
	}
	return body, object, err
}
