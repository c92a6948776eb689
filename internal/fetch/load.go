package fetch

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/sys/crc32c"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/internal/sys/trace"
	"github.com/shardctl/shardctl/internal/sys/tuning"
	"github.com/shardctl/shardctl/localcache"
)

// largeBytes is the size above which a chunk or a sample is never held in memory without need, nor held twice.
const largeBytes = 4 << 20

// Start begins to load chunks of one indexed shard, given in ascending order. Neighbours share a request, and loads
// begin in the order in which they were started. The caller holds the parts.
func (f *Fetcher) Start(ctx context.Context, wants ...Want) []*Part {
	parts, urgent := f.newLoads(ctx, wants)
	l := &load{ctx: urgent, fetcher: f, shard: wants[0].Shard}
	for _, part := range parts {
		l.jobs = append(l.jobs, &job{Part: part})
	}
	if l.shard.Parquet != nil {
		f.startRows(ctx, parts)
	} else {
		f.queue.add(l.run)
	}
	return parts
}

// load is the work of one Start.
type load struct {
	ctx     context.Context
	fetcher *Fetcher
	shard   *dataset.Shard
	jobs    []*job
	counted time.Time // up to when its time is on the meter
}

// job is the loading of one part.
type job struct {
	*Part
	// selects says that only the ranges in selected are kept of the chunk's tar stream.
	selected []byteRange
	selects  bool
	// ranges is what is read of the stored chunk. It is partial if the shard is uncompressed and the job selects.
	ranges   []byteRange
	partial  bool
	key      localcache.Key
	stored   []byte
	crc      uint32 // of stored, unless partial
	claim    *localcache.Claim
	failures int
	// isStoredLent says that the write to the cache, and not the job, gives stored back.
	isStoredLent bool
}

func (l *load) run(connection int) {
	l.counted = time.Now()
	defer l.fetcher.config.Trace.Span(trace.Fetch+trace.Track(connection), l.shard.Name, l.counted)
	err := routine.Recover(l.loadAll)
	for _, j := range l.jobs {
		if !j.IsDone() {
			l.finish(j, err)
		}
	}
}

func (l *load) loadAll() error {
	if err := l.fetcher.checkRewritten(l.ctx, l.shard); err != nil {
		return err
	}
	for _, j := range l.jobs {
		if err := l.prepare(j); err != nil {
			return err
		}
	}
	for jobs := range slices.Chunk(l.jobs, int(l.fetcher.files.size-filesBesidesClaims)) {
		if err := l.loadTogether(jobs); err != nil {
			return err
		}
	}
	return nil
}

// loadTogether claims all the jobs' entries before it downloads any, so that they can share a request.
func (l *load) loadTogether(pending []*job) error {
	files := int64(filesBesidesClaims)
	if l.fetcher.CacheFor(l.shard) != nil {
		files += int64(len(pending))
	}
	if err := l.fetcher.files.Acquire(l.ctx, files); err != nil {
		return err
	}
	defer l.fetcher.files.Release(files)
	for round, patient := 0, true; len(pending) > 0; round++ {
		var ours, theirs []*job
		for _, j := range pending {
			if done, err := l.tryCache(j); err != nil || done {
				if err == nil && j.After == nil {
					l.fetcher.noteOrigin(l.ctx, l.shard, true)
				}
				l.finish(j, err)
				continue
			}
			busy := false
			if !j.partial || j.Purpose != ForOneSample {
				j.claim, busy = l.fetcher.claim(l.ctx, l.shard, j.key, totalSize(j.ranges))
			}
			switch {
			case busy && patient:
				theirs = append(theirs, j)
			case j.claim == nil && j.Purpose == ForCache:
				l.finish(j, nil)
			default:
				l.fetcher.noteOrigin(l.ctx, l.shard, false)
				ours = append(ours, j)
			}
		}
		// Our own claims end before we wait for anyone's, so that two processes cannot wait for each other.
		for len(ours) > 0 {
			if err := l.download(ours); err != nil {
				return err
			}
			ours = slices.DeleteFunc(ours, (*job).IsDone)
		}
		for _, j := range theirs {
			patient = patient && l.fetcher.awaitEntry(l.ctx, j.key, round)
		}
		pending = theirs
	}
	return nil
}

// prepare works out what to read.
func (l *load) prepare(j *job) (err error) {
	if err := l.ctx.Err(); err != nil {
		return err
	}
	var encoded []byte
	if j.After != nil {
		<-j.After.done
		j.place, encoded, err = j.After.place, j.After.encodedTable, j.After.err
	} else {
		j.place, encoded, err = l.fetcher.encodedTable(l.ctx, l.shard, j.Chunk)
	}
	if err != nil {
		return err
	}
	j.ranges, j.key = []byteRange{{0, j.place.Size}}, entryKey(l.shard, chunkEntry, j.Chunk)
	if j.Purpose == ForCache {
		j.encodedTable = bytes.Clone(encoded) // or each of its samples might load a page of the index again
		return nil
	}
	if j.table, err = parseTable(l.shard, j.Chunk, j.place, encoded); err != nil {
		return err
	}
	fields := l.fetcher.config.Fields
	narrows := j.Purpose != ForCopy && (j.Samples != nil || fields != nil)
	if narrows {
		narrow(j.table, j.Samples, fields)
	}
	l.narrowToNeeds(j)
	if j.isPartial != nil {
		j.selected, j.selects = rangesOf(j.table, minDiskSkip), true
	} else if narrows {
		j.selected = rangesOf(j.table, minSkip)
		j.selects = j.isWorthSelecting(j.selected, j.place)
	}
	j.partial = j.selects && l.shard.Compression == catalog.None
	if j.partial {
		j.ranges = j.selected
		if l.fetcher.CacheFor(l.shard) != nil { // the name costs a hash of every member
			j.key.Name += selectionName(j.table, j.isPartial != nil)
		}
	}
	if j.selects {
		rebase(j.table, j.selected)
	}
	return nil
}

// tooLarge advises room for several, as the next is read while earlier ones are still in batches.
func tooLarge(memory, size, advised int64, what string) error {
	return setting.Errorf("%s takes %s, so {memory} %s is %w: raise it to at least %s", what, humanize.IBytes(uint64(size)), humanize.IBytes(uint64(memory)), tuning.ErrTooSmall, humanize.IBytes(uint64(advised)))
}

func (l *load) allocate(j *job) (err error) {
	if j.stored != nil {
		return nil
	}
	size := totalSize(j.ranges)
	if l.shard.Compression != catalog.None && j.Purpose != ForCopy && j.Purpose != ForCache {
		size += j.place.TarSize
	}
	if err := j.checkMemory(size); err != nil {
		return err
	}
	j.stored, err = l.fetcher.buffers.Get(int(totalSize(j.ranges)))
	j.setCharge(max(j.charge, int64(cap(j.stored))))
	return err
}

// fill reads one range. It checksums a whole chunk in small steps, each while it is still in the processor's cache.
func (j *job) fill(from io.Reader, data []byte) error {
	const stepBytes = 128 << 10
	j.crc = 0
	for step := range slices.Chunk(data, stepBytes) {
		if _, err := io.ReadFull(from, step); err == io.EOF { //nolint:errorlint // a wrapped one is the source's own failure
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
		if !j.partial {
			j.crc = catalog.Checksum(j.crc, step)
		}
	}
	return nil
}

func (j *job) verify() error {
	sound := j.crc == j.place.CRC
	if j.partial {
		sound = areSound(j.table.Places(), j.stored)
	}
	if !sound {
		return catalog.ErrChecksum
	}
	return nil
}

// tryCache reports whether the job needs no download.
func (l *load) tryCache(j *job) (bool, error) {
	f, size := l.fetcher, totalSize(j.ranges)
	if j.Purpose == ForCache {
		return f.hasEntry(l.ctx, l.shard, j.key, size), nil
	}
	if err := l.allocate(j); err != nil || size == 0 {
		return true, err
	}
	reading := func(ranges []byteRange) func(*os.File) error {
		return func(file *os.File) error {
			rest := j.stored
			for _, s := range ranges {
				if err := j.fill(io.NewSectionReader(file, s.offset, s.size), rest[:s.size]); err != nil {
					return err
				}
				rest = rest[s.size:]
			}
			return j.verify()
		}
	}
	return f.readEntry(l.ctx, l.shard, entryKey(l.shard, chunkEntry, j.Chunk), j.place.Size, reading(j.ranges)) ||
		(j.partial && f.readEntry(l.ctx, l.shard, j.key, size, reading([]byteRange{{0, size}}))), nil
}

// download reads the jobs' ranges, and finishes those that arrive sound or have run out of tries.
func (l *load) download(jobs []*job) error {
	var ranges []byteRange
	for _, j := range jobs {
		for _, s := range j.ranges {
			ranges = append(ranges, byteRange{j.place.Offset + s.offset, s.size})
		}
	}
	reader := &rangeReader{ctx: l.ctx, getter: l.fetcher.getter, shard: l.shard, ranges: ranges}
	defer reader.close()
	for _, j := range jobs {
		if err := l.receive(j, reader); err != nil {
			return err
		}
		if j.verify() == nil {
			l.keep(j)
			l.finish(j, nil)
			continue
		}
		j.failures++
		if j.failures >= triesFor(l.shard.Place) {
			j.damage = fmt.Errorf("%s: bytes %d to %d: %w", l.shard.URL(), j.place.Offset, j.place.Offset+j.place.Size, errDamaged)
			l.finish(j, nil)
		} else {
			retry.MeterOf(l.ctx).Retries.Add(1)
			l.fetcher.getter.spool.forget(shardFile(l.shard))
		}
	}
	return nil
}

// receive reads a job's bytes. A large chunk that is only wanted in the cache goes straight there.
func (l *load) receive(j *job, reader *rangeReader) error {
	if j.Purpose == ForCache && j.place.Size > largeBytes {
		return reader.next(func(from io.Reader) error {
			j.crc = 0
			return copyExactly(io.MultiWriter(io.NewOffsetWriter(j.claim, 0), (*crc32c.Sum)(&j.crc)), from, j.place.Size)
		})
	}
	if err := l.allocate(j); err != nil {
		return err
	}
	rest := j.stored
	for _, s := range j.ranges {
		if err := reader.next(func(from io.Reader) error { return j.fill(from, rest[:s.size]) }); err != nil {
			return err
		}
		rest = rest[s.size:]
	}
	return nil
}

func (l *load) finish(j *job, err error) {
	j.claim.Abandon()
	if err == nil && j.Purpose != ForCache {
		err = l.unpack(j)
	}
	if err == nil && l.shard.IsTable() && j.Purpose != ForCache && j.Purpose != ForCopy {
		err = l.convertLines(j)
	}
	if !j.isStoredLent {
		l.fetcher.buffers.Put(j.stored)
	}
	now := time.Now()
	retry.MeterOf(l.ctx).Busy.Add(int64(now.Sub(l.counted)))
	l.counted, j.stored = now, nil
	j.complete(err)
}

// unpack turns the stored bytes into what the part holds.
func (l *load) unpack(j *job) (err error) {
	buffers := l.fetcher.buffers
	restart := j.table.Restart
	j.table.Restart = catalog.Restart{} // which would keep a page of the index in memory
	if j.Purpose == ForOneSample {      // the rest of the table may outweigh it
		sample := j.table.Sample(int(j.Samples[0]))
		j.first, j.table = j.Samples[0], &catalog.Table{}
		j.table.Add(sample)
	}
	if l.shard.Compression == catalog.None || j.Purpose == ForCopy {
		j.data, j.stored = j.stored, nil
		return nil
	}
	if j.damage != nil {
		return nil
	}
	j.setCharge(int64(cap(j.stored)) + j.place.TarSize)
	if j.data, err = buffers.Get(int(j.place.TarSize) + catalog.InflateSlack); err != nil {
		return err
	}
	j.data = j.data[:j.place.TarSize]
	if err := catalog.Inflate(l.shard.Compression, restart, j.stored, j.data); err != nil {
		return fmt.Errorf("%s: %w", l.shard.URL(), err)
	}
	if j.selects {
		whole := j.data
		defer buffers.Put(whole)
		if j.data, err = buffers.Get(int(totalSize(j.selected))); err != nil {
			return err
		}
		rest := j.data
		for _, s := range j.selected {
			rest = rest[copy(rest, whole[s.offset:s.end()]):]
		}
	}
	return nil
}
