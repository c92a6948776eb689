package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/store"
)

const (
	// streamChunkBytes is the unit in which a shard without an index is cached.
	streamChunkBytes = 1 << 20
	crcBytes         = 4
)

// ReadError is a failure to get a shard's bytes, as opposed to a fault in them.
type ReadError struct{ error }

func (e ReadError) Unwrap() error { return e.error }

// Stream reads a shard without an index from start to end, through the cache. Its errors are ReadErrors.
func (f *Fetcher) Stream(ctx context.Context, shard *dataset.Shard) io.ReadCloser {
	return &stream{ctx: ctx, fetcher: f, shard: shard}
}

type stream struct {
	ctx     context.Context
	fetcher *Fetcher
	shard   *dataset.Shard

	offset     int64 // of the next chunk
	end        int64 // of what will be read, or 0 for the end of the shard
	buffer     []byte
	unread     []byte
	body       io.ReadCloser
	bodyOffset int64
}

func (s *stream) Read(p []byte) (n int, err error) {
	if s.fetcher.CacheFor(s.shard) == nil {
		if err = s.seek(s.bodyOffset); err == nil {
			s.fetcher.noteOrigin(s.ctx, s.shard, false)
			n, err = s.body.Read(p)
		}
	} else {
		if len(s.unread) == 0 {
			err = s.nextChunk()
		}
		n = copy(p, s.unread)
		s.unread = s.unread[n:]
	}
	switch {
	case errors.Is(err, store.ErrChanged):
		err = ReadError{fmt.Errorf("%w since the run began, and versions are never mixed", err)}
	case err != nil && !errors.Is(err, io.EOF):
		err = ReadError{err}
	}
	return n, err
}

func (s *stream) seek(offset int64) (err error) {
	if s.body == nil || s.bodyOffset != offset {
		_ = s.Close()
		s.bodyOffset = offset
		s.body, _, err = s.fetcher.getter.get(s.ctx, shardFile(s.shard), offset, max(0, s.end-offset))
	}
	return err
}

func (s *stream) nextChunk() error {
	size := min(streamChunkBytes, s.shard.Size-s.offset)
	if err := s.ctx.Err(); err != nil {
		return err
	}
	if size == 0 {
		return io.EOF
	}
	if s.buffer == nil {
		s.buffer = make([]byte, size+crcBytes)
	}
	err := s.fetcher.fillChecked(s.ctx, s.shard, entryKey(s.shard, streamEntry, int(s.offset/streamChunkBytes)), s.buffer[:size+crcBytes], func(data []byte) error {
		if err := s.seek(s.offset); err != nil {
			return err
		}
		n, err := io.ReadFull(s.body, data)
		s.bodyOffset += int64(n)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return store.ErrChanged
		}
		return err
	})
	if err == nil {
		s.offset, s.unread = s.offset+size, s.buffer[:size]
	}
	return err
}

func (s *stream) Close() error {
	body := s.body
	s.body = nil
	if body != nil {
		return body.Close()
	}
	return nil
}
