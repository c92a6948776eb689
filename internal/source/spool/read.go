package spool

import (
	"context"
	"slices"

	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/sys/bufpool"
	"github.com/shardctl/shardctl/tarshard"
)

const batchBytes = 1 << 20

// batch is some samples that one goroutine reads.
type batch struct {
	buffer  []byte
	fields  []tarshard.Field
	samples []tarshard.Sample
}

// Contents visits the entries' samples with their files read. Each is valid until visit returns.
func (l *Spool) Contents(ctx context.Context, entries []Entry, visit func(Entry, tarshard.Sample) error) (err error) {
	batches, samples := l.ReadAhead()
	queue := source.Queue{Limit: batches}
	// A large sample lies outside Go's heap, where the collector would keep several of them.
	var large []byte
	freeLarge := func() {
		if large != nil {
			bufpool.Unmap(large)
			large = nil
		}
	}
	defer freeLarge()
	for len(entries) > 0 && err == nil {
		count, size := 0, 0
		for ; count < min(len(entries), samples) && size < batchBytes; count++ {
			size += int(entries[count].recordSize) + int(entries[count].fileSize)
		}
		r, own := &batch{}, entries[:count]
		if last := len(l.spare) - 1; last >= 0 {
			r, l.spare = l.spare[last], l.spare[:last]
		}
		entries = entries[count:]
		read := func() (err error) {
			if size > source.BytesAhead/2 { // the queue has room for only one such at a time
				freeLarge()
				if large, err = bufpool.Map(size); err != nil {
					return err
				}
				r.buffer = large
			}
			return l.fill(ctx, r, own, size)
		}
		err = queue.Start(int64(size), read, func() error {
			for i, sample := range r.samples {
				if err := visit(own[i], sample); err != nil {
					return err
				}
			}
			if cap(r.buffer) <= source.BytesAhead/batches {
				l.spare = append(l.spare, r)
			}
			return context.Cause(ctx)
		})
	}
	return queue.End(err)
}

func (l *Spool) fill(ctx context.Context, r *batch, entries []Entry, size int) error {
	r.buffer, r.fields, r.samples = slices.Grow(r.buffer[:0], size), r.fields[:0], r.samples[:0]
	rest := r.buffer[:size]
	// Copy all records before reading any file. Each misses the CPU's cache, and misses that come back to back overlap.
	for _, e := range entries {
		if _, err := l.records.ReadAt(rest[:e.recordSize], e.offset); err != nil {
			return err
		}
		rest = rest[int(e.recordSize)+int(e.fileSize):]
	}
	rest = r.buffer[:size]
	var s source.Sample
	for _, e := range entries {
		l.parse(rest[:e.recordSize], &s)
		if err := l.Load(ctx, &s, rest[e.recordSize:], func(string) bool { return true }); err != nil {
			return err
		}
		start := len(r.fields)
		r.fields, rest = s.ForShard(r.fields).Fields, rest[int(e.recordSize)+int(e.fileSize):]
		r.samples = append(r.samples, tarshard.Sample{Key: s.Key, Fields: r.fields[start:]})
	}
	return nil
}
