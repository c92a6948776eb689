package hint

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/store"
)

const (
	// readAhead lets one read of a whole shard use several connections to the store.
	readAhead = 8 * requestBytes
	// tailBytes of each chunk are held back until the next has arrived. Chunks end between samples, and Python's
	// tarfile would take a reply that broke off exactly there for a whole tar.
	tailBytes = 8
)

func (s *server) get(w http.ResponseWriter, r *http.Request) error {
	f, found := s.files[strings.TrimPrefix(r.URL.Path, "/")]
	if !found {
		return refuse(http.StatusNotFound, "no such shard, manifest or index is served here")
	}
	select {
	case s.reads <- struct{}{}:
		defer func() { <-s.reads }()
	default:
		return refuse(http.StatusServiceUnavailable, "%d reads are under way, which is the limit", maxReads)
	}
	if f.columns != "" {
		object, err := f.shard.Index.Store.Stat(r.Context(), f.shard.Index.Path(f.columns))
		if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDenied) {
			return refuse(http.StatusNotFound, "the dataset has no such columns")
		} else if err != nil {
			return err
		}
		f.size, f.storedVersion, f.version = object.Size, object.Version, fmt.Sprintf("%x", sha256.Sum256([]byte(object.Version)))
	}
	out := &reply{ResponseWriter: w, metrics: s.metrics}
	out.negotiate(r, f)
	if out.status >= http.StatusMultipleChoices {
		return nil
	}
	if r.Method == http.MethodHead || out.offset == out.end {
		w.WriteHeader(out.status)
		return nil
	}
	var err error
	switch {
	case f.manifest != nil:
		err = out.send(f.manifest, 0)
	case f.columns != "":
		err = sendColumns(r.Context(), out, f)
	case f.isIndex:
		err = s.sendIndex(r.Context(), out, f.shard)
	default:
		err = s.sendShard(r.Context(), out, f.shard)
	}
	if err != nil && out.hasBegun {
		panic(http.ErrAbortHandler) // the client sees fewer bytes than it was promised
	}
	return err
}

// reply is the answer to a GET. Its status goes out with the first byte, so that a failure before that has its own.
type reply struct {
	http.ResponseWriter
	metrics     *metrics
	status      int
	offset, end int64 // of what is yet to be sent
	tail        []byte
	hasBegun    bool
}

// negotiate has net/http decide the status, the headers and the range, by showing it a HEAD request.
func (out *reply) negotiate(r *http.Request, f file) {
	head := r.Clone(r.Context())
	head.Method = http.MethodHead
	if strings.Contains(r.Header.Get("Range"), ",") {
		head.Header.Del("Range") // several ranges may be answered with everything
	}
	out.Header().Set("Content-Type", "application/octet-stream")
	out.Header().Set("ETag", `"`+f.version+`"`)
	cursor := io.NewSectionReader(nil, 0, f.size)
	http.ServeContent(out, head, "", time.Time{}, cursor)
	length, _ := strconv.ParseInt(out.Header().Get("Content-Length"), 10, 64)
	out.offset, _ = cursor.Seek(0, io.SeekCurrent)
	out.end = out.offset + length
}

// WriteHeader holds a success back.
func (out *reply) WriteHeader(status int) {
	out.status = status
	if status >= http.StatusMultipleChoices {
		out.ResponseWriter.WriteHeader(status)
	}
}

// send takes the bytes of the file that begin at start, and sends those that the request asked for.
func (out *reply) send(data []byte, start int64) error {
	if start > out.offset {
		return fmt.Errorf("the index does not cover byte %d of the shard", out.offset)
	}
	data = data[min(out.offset-start, int64(len(data))):min(out.end-start, int64(len(data)))]
	out.offset += int64(len(data))
	if out.offset < out.end && len(data) <= tailBytes {
		out.tail = append(out.tail, data...)
		return nil
	}
	if !out.hasBegun {
		out.hasBegun = true
		out.ResponseWriter.WriteHeader(out.status)
	}
	cut := len(data)
	if out.offset < out.end {
		cut -= tailBytes
	}
	for _, due := range [][]byte{out.tail, data[:cut]} {
		n, err := out.Write(due)
		out.metrics.served.Add(float64(n))
		if err != nil {
			return err
		}
	}
	out.tail = append(out.tail[:0], data[cut:]...)
	return http.NewResponseController(out.ResponseWriter).Flush()
}

func (s *server) sendIndex(ctx context.Context, out *reply, shard *dataset.Shard) error {
	for out.offset < out.end {
		data, err := s.fetcher.IndexFrom(ctx, shard, out.offset)
		if err == nil {
			err = out.send(data, out.offset)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sendColumns passes them on from the store. They have checksums of their own, which the reader checks.
func sendColumns(ctx context.Context, out *reply, f file) error {
	body, _, err := f.shard.Index.Store.Get(ctx, f.shard.Index.Path(f.columns), store.Range{Offset: out.offset, Length: out.end - out.offset, Version: f.storedVersion})
	if err != nil {
		return err
	}
	defer body.Close()
	for buffer := make([]byte, min(out.end-out.offset, 256<<10)); err == nil && out.offset < out.end; {
		data := buffer[:min(out.end-out.offset, int64(len(buffer)))]
		if _, err = io.ReadFull(body, data); err == nil {
			err = out.send(data, out.offset)
		}
	}
	return err
}

func (s *server) sendShard(ctx context.Context, out *reply, shard *dataset.Shard) error {
	first, err := s.fetcher.StoredChunkAt(ctx, shard, out.offset)
	if err != nil {
		return err
	}
	last, err := s.fetcher.StoredChunkAt(ctx, shard, out.end-1)
	if err != nil {
		return err
	}
	rest := chunkRange{shard, first, last + 1}
	var window []chunkForRead
	defer func() {
		for _, chunk := range window {
			chunk.Release()
		}
	}()
	for out.offset < out.end {
		for rest.from < rest.to && s.hasRoomAhead(window) {
			window = append(window, s.prefetcher.take(shard, rest.cut())...)
		}
		if len(window) == 0 {
			return out.send(nil, out.end)
		}
		data, start, err := s.prefetcher.await(ctx, window[0])
		if err == nil {
			err = out.send(data, start)
		}
		if err != nil {
			return err
		}
		window[0].Release()
		window = window[1:]
	}
	return nil
}

func (s *server) hasRoomAhead(window []chunkForRead) bool {
	if len(window) == 0 {
		return true
	}
	limit := min(readAhead, s.prefetcher.maxReadAhead/int64(len(s.reads)))
	if window[len(window)-1].isFromDisk { // there is no latency to hide
		limit = min(limit, requestBytes*3/2)
	}
	return int64(len(window))*meanChunkBytes(window[0].Shard)+requestBytes <= limit
}
