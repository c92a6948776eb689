package tarshard

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
)

// inflaterLookahead is how far the inflater reads past the end of a deflate block.
const inflaterLookahead = 8

// gzipRestarts notes the starts of a gzip file's members and the ends of its deflate blocks. Inflating can begin at any
// of those, given the 32 KiB that came before.
type gzipRestarts struct {
	*restartPoints
	crc    hash.Hash32 // of the member
	before int64       // what the members before it inflated to
}

func (f *gzipRestarts) beginMember() (io.Reader, error) {
	if magic, err := f.source.Peek(2); !bytes.Equal(magic, gzipMagic) {
		if err == nil {
			err = io.EOF // padding
		}
		return nil, err
	}
	// This reads the header and nothing more, as source is a ByteReader.
	if _, err := gzip.NewReader(f.source); err != nil {
		return nil, err
	}
	f.crc, f.before = crc32.NewIEEE(), f.inflated
	f.addHere()
	start := f.position()
	inflater := flate.NewReaderOpts(f.source, flate.WithEobCallback(func(point flate.InflateCheckpoint) {
		point.CompressedOffset, point.UncompressedOffset = point.CompressedOffset+start, point.UncompressedOffset+f.before
		f.add(point)
	}))
	return io.TeeReader(inflater, f.crc), nil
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
	var trailer [8]byte
	if _, err := io.ReadFull(f.source, trailer[:]); err != nil {
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		}
		return err
	}
	if binary.LittleEndian.Uint32(trailer[:]) != f.crc.Sum32() || binary.LittleEndian.Uint32(trailer[4:]) != uint32(f.inflated-f.before) {
		return gzip.ErrChecksum
	}
	return nil
}
