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

// rangeReader reads ranges of a shard in turn, in as few requests as it can. They ascend, and may overlap, as
// the chunks of somebody else's gzip file do.
type rangeReader struct {
	ctx    context.Context
	getter *rangeGetter
	shard  *dataset.Shard
	ranges []byteRange

	body    io.ReadCloser
	offset  int64  // of body
	overlap []byte // the bytes just before offset that the next range begins with
}

// next calls read with a reader of the next range, which it must read to its end and no further.
func (r *rangeReader) next(read func(io.Reader) error) error {
	wanted := r.ranges[0]
	if r.body == nil {
		if err := r.request(); err != nil {
			return err
		}
	}
	r.ranges = r.ranges[1:]
	isLast := len(r.ranges) == 0 || !follows(wanted, r.ranges[0])
	from := io.MultiReader(bytes.NewReader(r.overlap), r.body)
	r.overlap = nil
	if !isLast && r.ranges[0].offset < wanted.end() {
		var overlap bytes.Buffer
		from = io.MultiReader(io.LimitReader(from, r.ranges[0].offset-wanted.offset), io.TeeReader(from, &overlap))
		defer func() { r.overlap = overlap.Bytes() }()
	}
	_, err := io.CopyN(io.Discard, r.body, max(0, wanted.offset-r.offset))
	if err == nil {
		err = read(from)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.shard.URL(), err)
	}
	r.offset = wanted.end()
	if isLast {
		r.close()
	}
	return nil
}

func follows(a, b byteRange) bool {
	return b.offset >= a.offset && b.end() >= a.end() && b.offset-a.end() <= maxBridge
}

func (r *rangeReader) request() error {
	last := 0
	for last+1 < len(r.ranges) && follows(r.ranges[last], r.ranges[last+1]) {
		last++
	}
	r.offset = r.ranges[0].offset
	body, object, err := r.getter.get(r.ctx, shardFile(r.shard), r.offset, r.ranges[last].end()-r.offset)
	if err != nil {
		return fmt.Errorf("%s: %w", r.shard.URL(), err)
	}
	r.body = body
	return r.shard.CheckSize(object)
}

func (r *rangeReader) close() {
	if r.body != nil {
		_ = r.body.Close() // all that was wanted has been read, or has failed
		r.body = nil
	}
}
