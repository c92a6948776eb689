package fetch

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// slowWrite is how long a disk takes over a chunk when it cannot keep up. The page cache takes under a millisecond.
const slowWrite = 250 * time.Millisecond

// writeBehind puts chunks in the cache after they are delivered, so that a slow disk does not hold back the link.
type writeBehind struct {
	limit   int64 // of the bytes that wait
	writers sync.WaitGroup
	warning sync.Once

	waiting atomic.Int64
	lastEnd atomic.Int64 // when a write last ended or the first of several began, in Unix nanoseconds
	wasSlow atomic.Bool  // the last write
}

// admit says whether so many more bytes may wait. If not, isSlow says whether the disk is the reason, and not a burst.
func (w *writeBehind) admit(bytes int64) (ok, isSlow bool) {
	waiting := w.waiting.Add(bytes)
	if waiting == bytes {
		w.lastEnd.Store(time.Now().UnixNano())
	}
	if waiting <= w.limit {
		return true, false
	}
	w.waiting.Add(-bytes)
	return false, waiting > bytes && (w.wasSlow.Load() || time.Since(time.Unix(0, w.lastEnd.Load())) > slowWrite)
}

// start runs a write that was admitted.
func (w *writeBehind) start(bytes int64, write func()) {
	w.writers.Go(func() {
		began := time.Now()
		write()
		w.wasSlow.Store(time.Since(began) > slowWrite)
		w.lastEnd.Store(time.Now().UnixNano())
		w.waiting.Add(-bytes)
	})
}

// keep stores a job's verified bytes in the cache. Whoever wants a chunk for the cache's sake waits for the write.
func (l *load) keep(j *job) {
	f, size := l.fetcher, int64(len(j.stored))
	if j.claim == nil || j.Purpose != ForSamples || !f.files.TryAcquire(1) {
		commit(j.claim, j.stored)
		return
	}
	ok, isSlow := f.behind.admit(size)
	if !ok {
		f.files.Release(1)
		if !isSlow {
			commit(j.claim, j.stored)
			return
		}
		f.behind.warning.Do(func() {
			f.config.Log.Warn("the cache's disk is slower than the link, so some of the data is cached only in a later epoch")
		})
		return
	}
	claim, stored, part := j.claim, j.stored, j.Part
	// The bytes of a plain tar become the part's own. Others are needed until they are unpacked.
	release := part.Release
	part.Retain()
	if l.shard.Compression != catalog.None || l.shard.IsTable() {
		j.isStoredLent = true
		release = func() {
			<-part.done
			f.buffers.Put(stored)
			part.Release()
		}
	}
	j.claim = nil
	f.behind.start(size, func() {
		commit(claim, stored)
		f.files.Release(1)
		release()
	})
}
