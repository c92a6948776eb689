package tarshard

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
)

// inflaterLookahead is how far the inflater reads past the end of a deflate block.
const inflaterLookahead = 8

// gzipRestarts inflates somebody else's gzip file, and notes the starts of its members and the ends of its deflate
// blocks. Inflating can begin at any of those, given the 32 KiB that came before.
type gzipRestarts struct {
	*restartPoints
	inflater  io.Reader
	crc, size uint32
	err       error // kept, because io.ReadFull drops one that comes with the last bytes
}

func (f *gzipRestarts) Read(p []byte) (n int, err error) {
	for n == 0 && f.err == nil && len(p) > 0 {
		if f.inflater == nil {
			f.err = f.beginMember()
			continue
		}
		n, f.err = f.inflater.Read(p)
		f.crc, f.size = crc32.Update(f.crc, crc32.IEEETable, p[:n]), f.size+uint32(n)
		f.inflated += int64(n)
		if errors.Is(f.err, io.EOF) {
			f.err = f.endMember()
		}
	}
	return n, f.err
}

func (f *gzipRestarts) beginMember() error {
	if magic, err := f.source.Peek(2); !bytes.Equal(magic, gzipMagic) {
		if err == nil {
			err = io.EOF // padding
		}
		return err
	}
	// This reads the header and nothing more, as source is a ByteReader.
	if _, err := gzip.NewReader(f.source); err != nil {
		return err
	}
	f.crc, f.size = 0, 0
	f.addHere()
	start, before := f.position(), f.inflated
	f.inflater = flate.NewReaderOpts(f.source, flate.WithEobCallback(func(point flate.InflateCheckpoint) {
		point.CompressedOffset, point.UncompressedOffset = point.CompressedOffset+start, point.UncompressedOffset+before
		f.add(point)
	}))
	return nil
}

// add keeps as few points as it can, since each holds a window of 32 KiB.
func (f *gzipRestarts) add(point flate.InflateCheckpoint) {
	last := len(f.points) - 1
	if !point.Final && point.UncompressedOffset-f.points[last].UncompressedOffset < 16<<10 {
		return
	}
	f.mark(point)
	// Chunks never part inside a file, so only its first point and its last can be of use.
	var window []byte
	if last > 0 && f.points[last-1].UncompressedOffset > f.fileStart && point.UncompressedOffset < f.fileEnd {
		window, f.points = f.points[last].Window[:0], f.points[:last]
	}
	point.Window = append(window, point.Window...)
	f.points = append(f.points, point)
}

func (f *gzipRestarts) endMember() error {
	f.inflater = nil
	var trailer [8]byte
	if _, err := io.ReadFull(f.source, trailer[:]); err != nil {
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		}
		return err
	}
	if binary.LittleEndian.Uint32(trailer[:]) != f.crc || binary.LittleEndian.Uint32(trailer[4:]) != f.size {
		return gzip.ErrChecksum
	}
	return nil
}
