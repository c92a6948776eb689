package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/shardctl/shardctl/internal/codec/libdeflate"
)

const deflateWindow = 32 << 10

// Restart says how to begin inflating a gzip shard at a chunk. Our own shards need only Lead, in their first chunk.
type Restart struct {
	Lead   int64  // stored bytes to pass over
	Bit    uint8  // bits to pass over after those
	Drop   int64  // inflated bytes that belong to earlier chunks
	Window []byte // the inflated bytes before the restart point
}

var (
	inflaters   = sync.Pool{New: func() any { return flate.NewReader(nil) }}
	zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		// The chunk's own checksum has been checked.
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true), zstd.IgnoreChecksum(true))
	})
)

// InflateSlack is the spare capacity of tar that lets Inflate take zstd's fast loop. It may be overwritten.
const InflateSlack = 64

// Inflate fills tar, whose length is the chunk's TarSize, from a compressed chunk's stored bytes.
func Inflate(compression Compression, restart Restart, stored, tar []byte) error {
	var err error
	if compression == Zstd {
		err = inflateZstd(stored, tar)
	} else {
		err = inflateGzip(restart, stored, tar)
	}
	if err != nil {
		return fmt.Errorf("inflating %s: %w", compression, err)
	}
	return nil
}

func inflateZstd(stored, tar []byte) error {
	decoder, err := zstdDecoder()
	if err != nil {
		return err
	}
	out, err := decoder.DecodeAll(stored, tar[:0:min(cap(tar), len(tar)+InflateSlack)])
	if err != nil {
		return err
	}
	if len(out) != len(tar) {
		return errors.New("the chunk is not as long as the index says")
	}
	if &out[0] != &tar[0] {
		copy(tar, out)
	}
	return nil
}

func inflateGzip(restart Restart, stored, tar []byte) error {
	source := bytes.NewReader(stored[restart.Lead:])
	var inflated io.Reader
	switch {
	case restart.Lead == 0 && bytes.HasPrefix(stored, []byte{0x1f, 0x8b}) && restart.Bit == 0:
		// No deflate block starts with these bytes (its type would be 3): this is a whole gzip file.
		whole, err := gzip.NewReader(source)
		if err != nil {
			return err
		}
		inflated = whole
	case restart.Bit != 0 || len(restart.Window) > 0:
		inflated = flate.NewReaderOpts(source, flate.WithResumeFrom(flate.InflateCheckpoint{BitOffset: restart.Bit, Window: restart.Window}))
	case restart.Drop == 0 && libdeflate.Blocks(tar, stored[restart.Lead:]):
		return nil
	default:
		pooled := inflaters.Get()
		defer inflaters.Put(pooled)
		if err := pooled.(flate.Resetter).Reset(source, nil); err != nil {
			return err
		}
		inflated = pooled.(io.Reader)
	}
	if _, err := io.CopyN(io.Discard, inflated, restart.Drop); err != nil {
		return err
	}
	_, err := io.ReadFull(inflated, tar)
	return err
}
