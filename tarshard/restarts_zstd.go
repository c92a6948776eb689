package tarshard

import (
	"bufio"
	"errors"
	"io"

	"github.com/klauspost/compress/zstd"
)

// zstdRestarts notes where each frame of a zstd file begins.
type zstdRestarts struct {
	*restartPoints
	decoder *zstd.Decoder
}

// beginFrame notes a point at the file's end too, where the last chunks end.
func (z zstdRestarts) beginFrame() (io.Reader, error) {
	z.addHere()
	start, err := z.source.Peek(zstd.HeaderMaxSize)
	if len(start) == 0 || (err != nil && !errors.Is(err, io.EOF)) {
		return nil, err
	}
	var header zstd.Header
	if err := header.Decode(start); err != nil {
		return nil, err
	}
	frame := &frameReader{source: z.source, left: int64(header.HeaderSize) + int64(header.SkippableSize), isLast: header.Skippable}
	if header.HasCheckSum {
		frame.checksumBytes = 4
	}
	return z.decoder, z.decoder.Reset(frame)
}

func (z zstdRestarts) endFrame() error {
	if z.inflated > z.points[len(z.points)-1].UncompressedOffset {
		z.frames++
	}
	return nil
}

// frameReader ends where a frame does. A frame does not state its stored size, but each of its blocks does.
type frameReader struct {
	source        *bufio.Reader
	left          int64 // of the header or the block that is being read
	isLast        bool
	checksumBytes int64
}

func (f *frameReader) Read(p []byte) (n int, err error) {
	if f.left == 0 && f.isLast {
		return 0, io.EOF
	}
	if f.left == 0 {
		err = f.beginBlock()
	}
	if err == nil {
		n, err = f.source.Read(p[:min(int64(len(p)), f.left)])
	}
	f.left -= int64(n)
	if err == io.EOF { //nolint:errorlint // a wrapped one is the source's own failure
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// beginBlock reads a block's header, as RFC 8878 gives it in section 3.1.1.2.
func (f *frameReader) beginBlock() error {
	const headerBytes, runLength = 3, 1
	b, err := f.source.Peek(headerBytes)
	if err != nil {
		return err
	}
	header := int64(b[0]) | int64(b[1])<<8 | int64(b[2])<<16
	f.left = headerBytes + header>>3
	if header>>1&3 == runLength {
		f.left = headerBytes + 1
	}
	f.isLast = header&1 == 1
	if f.isLast {
		f.left += f.checksumBytes
	}
	return nil
}
