package hint

import (
	linked "container/list"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/fetch"
)

// requestBytes is the size of a request to the store.
const requestBytes = 4 << 20

// chunkID names one of fetch.StoredChunks.
type chunkID struct {
	shard *dataset.Shard
	n     int
}

// meanChunkBytes is the mean size of a shard's chunks, which is known without its index.
func meanChunkBytes(shard *dataset.Shard) int64 {
	return max(1, shard.Size/int64(max(1, fetch.StoredChunks(shard))))
}

// resident is a chunk in memory: on its way from the store, or here because the cache did not take it.
type resident struct {
	part     *fetch.Part
	isLoaded bool
	spare    *linked.Element // set while no task wants it
}

// prefetcher loads chunks: at once for a read, and in turn for hints. Those who want the same chunk share one load.
type prefetcher struct {
	ctx     context.Context
	fetcher *fetch.Fetcher
	metrics *metrics
	log     *slog.Logger

	ahead, maxResident, maxReadAhead int64

	wake    chan struct{}
	workers sync.WaitGroup
	warned  sync.Map // of shards

	mu           sync.Mutex
	clock        int64
	tasks        map[string]*task // by client
	limiter      loadLimiter
	waitingReads int
	readAt       map[*dataset.Shard][]int64 // when each chunk was read last, on the clock

	wanted                    map[chunkID]int // by so many tasks
	residents                 map[chunkID]*resident
	spares                    linked.List // of chunks, the longest unused first
	residentBytes, spareBytes int64
}

func startPrefetcher(ctx context.Context, fetcher *fetch.Fetcher, metrics *metrics, opts *Options) *prefetcher {
	p := &prefetcher{
		ctx: ctx, fetcher: fetcher, metrics: metrics, log: opts.Logger, wake: make(chan struct{}, 1),
		ahead: opts.Ahead, maxResident: opts.Memory - opts.Memory/4, maxReadAhead: opts.Memory / 4,
		tasks: map[string]*task{}, readAt: map[*dataset.Shard][]int64{}, wanted: map[chunkID]int{}, residents: map[chunkID]*resident{},
	}
	metrics.watchMemory(fetcher.Held)
	p.workers.Go(p.dispatch)
	return p
}

// close must be called after ctx is done and the last request has ended.
func (p *prefetcher) close() {
	p.workers.Wait()
	for chunk := range p.residents {
		p.evict(chunk)
	}
}

func (p *prefetcher) tick() int64 {
	p.clock++
	return p.clock
}

func (p *prefetcher) unlockAndWake() {
	p.mu.Unlock()
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// unlocked does something slow in the midst of locked work.
func (p *prefetcher) unlocked(slow func()) {
	p.mu.Unlock()
	defer p.mu.Lock()
	slow()
}

func (p *prefetcher) findCached(shard *dataset.Shard, chunks []int) []bool {
	isCached := make([]bool, len(chunks))
	for i, n := range chunks {
		isCached[i] = p.fetcher.HasStoredChunk(shard, n)
	}
	return isCached
}

func (p *prefetcher) lastRead(chunk chunkID) int64 {
	if times := p.readAt[chunk.shard]; times != nil {
		return times[chunk.n]
	}
	return 0
}

// load begins to bring chunks into memory. None of them may be resident yet.
func (p *prefetcher) load(shard *dataset.Shard, chunks []int, isHinted bool) {
	if len(chunks) == 0 {
		return
	}
	began, parts, bytes := time.Now(), p.fetcher.StartStoredChunks(p.ctx, shard, chunks), int64(len(chunks))*meanChunkBytes(shard)
	for _, part := range parts {
		p.residents[chunkID{shard, part.Chunk}] = &resident{part: part}
	}
	p.residentBytes += bytes
	p.trim()
	if isHinted {
		p.limiter.running++
	}
	p.workers.Go(func() {
		for _, part := range parts {
			p.finishLoad(part, isHinted)
		}
		if isHinted {
			p.mu.Lock()
			defer p.unlockAndWake()
			p.limiter.finish(bytes, time.Since(began))
		}
	})
}

// finishLoad waits for a resident's load, and lets it stay only if it is sound and is not in the cache.
func (p *prefetcher) finishLoad(part *fetch.Part, isHinted bool) {
	chunk, err := chunkID{part.Shard, part.Chunk}, part.Outcome()
	if data, _ := part.Stored(); err == nil && isHinted {
		p.metrics.prefetched.Add(float64(len(data)))
	} else if err != nil && p.ctx.Err() == nil {
		p.metrics.failures.Inc()
		if _, warned := p.warned.LoadOrStore(chunk.shard, true); !warned {
			p.log.Warn(fmt.Sprintf("%v (if the dataset was replaced, start the service again)", err))
		}
	}
	stays := err == nil && !p.fetcher.HasStoredChunk(chunk.shard, chunk.n)
	p.mu.Lock()
	defer p.unlockAndWake()
	p.residents[chunk].isLoaded = true
	if stays {
		p.updateSpare(chunk)
		return
	}
	p.evict(chunk)
	for _, t := range p.tasks {
		if t.plan == "" || err != nil { // keys are fetched as far as the cache takes them
			p.forget(t, chunk)
		}
	}
}

// updateSpare marks a loaded resident that no task wants as spare, which lets trim evict it.
func (p *prefetcher) updateSpare(chunk chunkID) {
	r := p.residents[chunk]
	if r == nil {
		return
	}
	p.unspare(chunk)
	if r.isLoaded && p.wanted[chunk] == 0 {
		r.spare, p.spareBytes = p.spares.PushBack(chunk), p.spareBytes+meanChunkBytes(chunk.shard)
	}
}

func (p *prefetcher) unspare(chunk chunkID) {
	if r := p.residents[chunk]; r.spare != nil {
		p.spares.Remove(r.spare)
		r.spare, p.spareBytes = nil, p.spareBytes-meanChunkBytes(chunk.shard)
	}
}

func (p *prefetcher) trim() {
	for p.residentBytes > p.maxResident && p.spares.Len() > 0 {
		p.evict(p.spares.Front().Value.(chunkID))
	}
}

func (p *prefetcher) evict(chunk chunkID) {
	p.unspare(chunk)
	p.residents[chunk].part.Release()
	delete(p.residents, chunk)
	p.residentBytes -= meanChunkBytes(chunk.shard)
}

// chunkForRead is a chunk that a read holds.
type chunkForRead struct {
	*fetch.Part
	isFromDisk bool
}

// take begins to load chunks for a read, whatever else is under way, and counts them as read.
func (p *prefetcher) take(shard *dataset.Shard, chunks []int) []chunkForRead {
	isCached := p.findCached(shard, chunks)
	p.mu.Lock()
	defer p.unlockAndWake()
	if p.readAt[shard] == nil {
		p.readAt[shard] = make([]int64, fetch.StoredChunks(shard))
	}
	held := make([]chunkForRead, len(chunks))
	var missing, onDisk []int
	for i, n := range chunks {
		switch r := p.residents[chunkID{shard, n}]; {
		case r != nil:
			r.part.Retain()
			held[i].Part = r.part
			p.metrics.chunks.WithLabelValues("memory").Inc()
		case isCached[i]:
			onDisk, held[i].isFromDisk = append(onDisk, n), true
			p.metrics.chunks.WithLabelValues("cache").Inc()
		default:
			missing = append(missing, n)
			p.metrics.chunks.WithLabelValues("store").Inc()
		}
	}
	p.load(shard, missing, false)
	var fromDisk []*fetch.Part
	if len(onDisk) > 0 {
		fromDisk = p.fetcher.StartStoredChunks(p.ctx, shard, onDisk)
	}
	for i, n := range chunks {
		if held[i].isFromDisk {
			held[i].Part, fromDisk = fromDisk[0], fromDisk[1:]
		} else if held[i].Part == nil {
			held[i].Part = p.residents[chunkID{shard, n}].part
			held[i].Retain()
		}
		p.noteRead(chunkID{shard, n})
	}
	return held
}

func (p *prefetcher) noteRead(chunk chunkID) {
	p.readAt[chunk.shard][chunk.n] = p.tick()
	p.updateSpare(chunk)
	if p.wanted[chunk] == 0 {
		return
	}
	for _, t := range p.tasks {
		if p.forget(t, chunk) {
			t.lastActivity = time.Now()
			p.metrics.queued.Inc() // the task may go on, until the dispatcher counts
		}
	}
}

// await returns the bytes of a chunk from take, and their offset. While it waits for the store, no hinted load begins.
func (p *prefetcher) await(ctx context.Context, chunk chunkForRead) (data []byte, offset int64, err error) {
	if !chunk.isFromDisk && !chunk.IsDone() {
		began := time.Now()
		p.countWaiting(1)
		defer func() {
			p.countWaiting(-1)
			p.metrics.waited.Add(time.Since(began).Seconds())
		}()
	}
	if err := chunk.Wait(ctx); err != nil {
		return nil, 0, err
	}
	data, offset = chunk.Stored()
	return data, offset, chunk.Damage()
}

func (p *prefetcher) countWaiting(change int) {
	p.mu.Lock()
	defer p.unlockAndWake()
	p.waitingReads += change
	p.metrics.waiting.Set(float64(p.waitingReads))
}
