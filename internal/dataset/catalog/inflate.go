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

// Restart says how to begin inflating at a chunk. Our own shards need only Lead, in the first chunk of gzip.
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
		err = inflateZstd(restart, stored, tar)
	} else {
		err = inflateGzip(restart, stored, tar)
	}
	if err != nil {
		return fmt.Errorf("inflating %s: %w", compression, err)
	}
	return nil
}

// inflateZstd streams the chunks of somebody else's shard, whose frames hold bytes of their neighbours too.
func inflateZstd(restart Restart, stored, tar []byte) error {
	if restart.Drop == 0 {
		if err := inflateExactFrames(stored, tar); !errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return err
		}
	}
	decoder, err := zstd.NewReader(bytes.NewReader(stored), zstd.WithDecoderConcurrency(1), zstd.IgnoreChecksum(true))
	if err != nil {
		return err
	}
	defer decoder.Close()
	return readAfter(restart.Drop, decoder, tar)
}

func inflateExactFrames(stored, tar []byte) error {
	decoder, err := zstdDecoder()
	if err != nil {
		return err
	}
	out, err := decoder.DecodeAll(stored, tar[:0:min(cap(tar), len(tar)+InflateSlack)])
	if err != nil {
		return err
	}
	if len(out) < len(tar) {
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
		return readAfter(restart.Drop, whole, tar)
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
	return readAfter(restart.Drop, io.MultiReader(inflated, &laterMembers{source: source}), tar)
}

// laterMembers inflates what follows the deflate stream of a gzip member.
type laterMembers struct {
	source  *bytes.Reader
	members *gzip.Reader
}

func (l *laterMembers) Read(p []byte) (n int, err error) {
	const trailerBytes = 8
	if l.members == nil {
		_, _ = l.source.Seek(trailerBytes, io.SeekCurrent) // seeking forwards cannot fail
		if l.members, err = gzip.NewReader(l.source); err != nil {
			return 0, err
		}
	}
	return l.members.Read(p)
}

func readAfter(drop int64, inflated io.Reader, tar []byte) error {
	if _, err := io.CopyN(io.Discard, inflated, drop); err != nil {
		return err
	}
	_, err := io.ReadFull(inflated, tar)
	return err
}
