package tarshard

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"github.com/klauspost/pgzip"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

var gzipMagic = []byte{0x1f, 0x8b}

// sniff tells the compression from content, since real gzip shards are often named .tar.
func sniff(r *bufio.Reader) (catalog.Compression, error) {
	start, err := r.Peek(blockBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	has := func(magic string) bool { return bytes.HasPrefix(start, []byte(magic)) }
	switch {
	case len(start) == blockBytes && string(start[257:262]) == "ustar" && !bytes.HasPrefix(start, gzipMagic) && !has("\x28\xb5\x2f\xfd"):
		return catalog.None, nil
	case bytes.HasPrefix(start, gzipMagic):
		return catalog.Gzip, nil
	case has("\x28\xb5\x2f\xfd"), has("\x50\x2a\x4d\x18"): // a frame, or the skippable one that pzstd starts with
		return catalog.Zstd, nil
	}
	for magic, name := range map[string]string{"BZh": "bzip2", "\xfd7zXZ": "xz", "PK\x03\x04": "zip"} {
		if has(magic) {
			return "", fmt.Errorf("this is a %s file; shards are tars, plain or compressed with gzip or zstd", name)
		}
	}
	return catalog.None, nil
}

// decompress returns the tar stream. Closing it does not close r.
func decompress(r io.Reader, compression catalog.Compression) (io.ReadCloser, error) {
	switch compression {
	case catalog.Gzip:
		inflater, err := pgzip.NewReaderN(r, 256<<10, 4)
		if err != nil {
			return nil, err
		}
		return inflater, nil
	case catalog.Zstd:
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}
