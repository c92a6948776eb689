package doctor

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/localcache"
	"github.com/shardctl/shardctl/reader"
)

// measureFit runs before the trial adds to the cache.
func (e *exam) measureFit() {
	_, bytes := e.dataset.Totals()
	share := e.local.fetchedShare
	if e.dataset.Indexed && !e.Reader.Redeal { // a rank reads the same part in every epoch
		share *= float64(e.Ranks) / float64(e.Reader.WorldSize)
	}
	fit := &Fit{Bytes: int64(float64(bytes) * share), CacheDir: e.Reader.CacheDir}
	// A quarter is left for the training process, and the readers' buffers are set aside.
	fit.RAM = max(0, e.machine.Memory*3/4-int64(e.Ranks)*cmp.Or(e.Reader.Memory, defaultMemory))
	fit.InRAM, e.Fit = fit.Bytes > 0 && fit.Bytes <= fit.RAM, fit
	if fit.CacheDir == "" || fit.CacheDir == reader.CacheOff {
		fit.CacheDir, _ = localcache.DefaultDir() // without one, there is no cache to speak of
	}
	free, size := diskSpace(fit.CacheDir)
	fit.Cached, fit.Reserve = e.cachedBytes(), cmp.Or(e.Checkpoints, min(size/10, 50<<30))
	fit.CacheRoom = max(0, free+fit.Cached-fit.Reserve)
	if e.Reader.CacheSize > 0 {
		fit.CacheRoom = min(fit.CacheRoom, e.Reader.CacheSize)
	}
	fit.OnDisk = fit.Bytes > 0 && fit.Bytes <= fit.CacheRoom
}

func (e *exam) cachedBytes() (bytes int64) {
	cache, err := localcache.Open(e.Fit.CacheDir, localcache.Options{Shared: e.Reader.CacheShared, Logger: quiet})
	if err != nil {
		return 0
	}
	defer cache.Close()
	for _, usage := range cache.List() { // the parts of a mix are listed one by one
		if usage.Version == e.dataset.Version() || (len(e.Reader.Weights) > 1 && slices.Contains(strings.Split(e.Source, "::"), usage.Source)) {
			bytes += usage.Bytes
		}
	}
	return bytes
}

// diskSpace describes the disk that a folder is on, or will be.
func diskSpace(dir string) (free, size int64) {
	var disk syscall.Statfs_t
	for dir != "" && syscall.Statfs(dir, &disk) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	return int64(disk.Bavail) * int64(disk.Bsize), int64(disk.Blocks) * int64(disk.Bsize) //nolint:unconvert // the field's type varies
}

func (e *exam) measureCacheDisk(ctx context.Context) error {
	stage := Stage{Name: cacheStage, Kind: Disk, Note: "no cache is in use"}
	if e.usesCache() {
		rate, err := readBack(ctx, e.Fit.CacheDir, e.time(probeShare))
		stage.Note = fmt.Sprintf("not measured: %v", err)
		if err == nil {
			held := min(1, float64(max(1, e.Fit.CacheRoom))/float64(max(1, e.Fit.Bytes)))
			stage.Ceiling, stage.Counts, stage.Note = rate/e.local.fetchedBytes/held, !e.Fit.InRAM, bytesText(rate)+"/s past the page cache"
		}
		if err == nil && e.Fit.InRAM {
			stage.Note += "; not needed, as the data stays in RAM"
		}
	}
	e.Stages = append(e.Stages, stage)
	return ctx.Err()
}

// readBack writes a file in a folder for a time, and returns the bytes a second of reading it from the disk itself.
func readBack(ctx context.Context, dir string, duration time.Duration) (float64, error) {
	const bufferBytes, maxBytes, readsAtOnce = 8 << 20, 128 << 20, 8
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return 0, err
	}
	file, err := os.CreateTemp(dir, ".doctor")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	err = errors.Join(os.Remove(file.Name()), bypassPageCache(file)) // so that nothing is left, however this ends
	buffer, size := make([]byte, bufferBytes), int64(0)
	_, _ = rand.Read(buffer) // never fails
	for began := time.Now(); err == nil && (size == 0 || (size < maxBytes && time.Since(began) < duration)); size += bufferBytes {
		_, err = file.Write(buffer)
		err = cmp.Or(err, file.Sync(), bypassPageCache(file), ctx.Err())
	}
	if err != nil {
		return 0, err
	}
	var group errgroup.Group
	began := time.Now()
	for n := range int64(readsAtOnce) {
		group.Go(func() (err error) {
			for at := n * catalog.ChunkBytes; at < size && err == nil; at += readsAtOnce * catalog.ChunkBytes {
				_, err = file.ReadAt(buffer[n*catalog.ChunkBytes:][:catalog.ChunkBytes], at)
			}
			return err
		})
	}
	err = group.Wait()
	return float64(size) / time.Since(began).Seconds(), err
}
