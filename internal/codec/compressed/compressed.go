// Package compressed opens input files that may be compressed with gzip, zstd, bzip2 or xz.
package compressed

import (
	"bufio"
	"compress/bzip2"
	"errors"
	"io"
	"regexp"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

var ending = regexp.MustCompile(`(?i)\.(gz|zst|zstd|bz2|xz)$`)

// TrimEnding gives the name that a file had before it was compressed.
func TrimEnding(name string) string { return ending.ReplaceAllString(name, "") }

// NewReader tells the compression from content, and reports whether there is any. Closing the result does not close r.
func NewReader(r io.Reader) (content io.ReadCloser, isCompressed bool, err error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	start, err := buffered.Peek(10)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	has := func(at int, magic string) bool {
		return len(start) >= at+len(magic) && string(start[at:][:len(magic)]) == magic
	}
	switch {
	case has(0, "\x1f\x8b"):
		content, err = gzip.NewReader(buffered)
		return content, true, err
	case has(0, "\x28\xb5\x2f\xfd"), has(0, "\x50\x2a\x4d\x18"):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderMaxWindow(1<<31)) // zstd --long=31
		if err != nil {
			return nil, true, err
		}
		return decoder.IOReadCloser(), true, nil
	case has(0, "BZh") && has(4, "1AY&SY"):
		return io.NopCloser(bzip2.NewReader(buffered)), true, nil
	case has(0, "\xfd7zXZ\x00"):
		decoder, err := xz.NewReader(buffered)
		return io.NopCloser(decoder), true, err
	}
	return io.NopCloser(buffered), false, nil
}
