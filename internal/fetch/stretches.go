package fetch

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/shardctl/shardctl/internal/dataset"
)

// maxBridge is the widest gap that one request reads across. It spans tar headers, but never a chunk that is cached.
const maxBridge = 4 << 10

// stretchReader reads stretches of a shard in turn, in as few requests as it can. They ascend, and may overlap, as
// the chunks of somebody else's gzip file do.
type stretchReader struct {
	ctx       context.Context
	getter    *rangeGetter
	shard     *dataset.Shard
	stretches []segment

	body    io.ReadCloser
	offset  int64  // of body
	overlap []byte // the bytes just before offset that the next stretch begins with
}

// next calls read with a reader of the next stretch, which it must read to its end and no further.
func (r *stretchReader) next(read func(io.Reader) error) error {
	stretch := r.stretches[0]
	if r.body == nil {
		if err := r.request(); err != nil {
			return err
		}
	}
	r.stretches = r.stretches[1:]
	isLast := len(r.stretches) == 0 || !follows(stretch, r.stretches[0])
	from := io.MultiReader(bytes.NewReader(r.overlap), r.body)
	if r.overlap = nil; !isLast && r.stretches[0].offset < stretch.end() {
		var overlap bytes.Buffer
		from = io.MultiReader(io.LimitReader(from, r.stretches[0].offset-stretch.offset), io.TeeReader(from, &overlap))
		defer func() { r.overlap = overlap.Bytes() }()
	}
	_, err := io.CopyN(io.Discard, r.body, max(0, stretch.offset-r.offset))
	if err == nil {
		err = read(from)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.shard.URL(), err)
	}
	if r.offset = stretch.end(); isLast {
		r.close()
	}
	return nil
}

func follows(a, b segment) bool {
	return b.offset >= a.offset && b.end() >= a.end() && b.offset-a.end() <= maxBridge
}

func (r *stretchReader) request() error {
	last := 0
	for last+1 < len(r.stretches) && follows(r.stretches[last], r.stretches[last+1]) {
		last++
	}
	r.offset = r.stretches[0].offset
	body, object, err := r.getter.get(r.ctx, shardFile(r.shard), r.offset, r.stretches[last].end()-r.offset)
	if err != nil {
		return fmt.Errorf("%s: %w", r.shard.URL(), err)
	}
	r.body = body
	return r.shard.CheckSize(object)
}

func (r *stretchReader) close() {
	if r.body != nil {
		_ = r.body.Close() // all that was wanted has been read, or has failed
		r.body = nil
	}
}
