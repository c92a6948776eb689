package tarshard

import (
	"bufio"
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

// restartFinder inflates somebody else's gzip file and notes the ends of its deflate blocks. Inflating can begin at
// any of them, given the 32 KiB that came before.
type restartFinder struct {
	source   *bufio.Reader
	position func() int64 // of source, in the file
	stored   *rangeSummer // is told where chunks may begin and end
	// fileStart and fileEnd place the content of the file that is being read, in the tar stream.
	fileStart, fileEnd int64

	// points are in order, with offsets from the start of the file. There are none once a second member has begun.
	points  []flate.InflateCheckpoint
	members int

	inflater  io.Reader
	crc, size uint32
	err       error // kept, because io.ReadFull drops one that comes with the last bytes
}

func (f *restartFinder) Read(p []byte) (n int, err error) {
	for n == 0 && f.err == nil && len(p) > 0 {
		if f.inflater == nil {
			f.err = f.beginMember()
			continue
		}
		n, f.err = f.inflater.Read(p)
		f.crc, f.size = crc32.Update(f.crc, crc32.IEEETable, p[:n]), f.size+uint32(n)
		if errors.Is(f.err, io.EOF) {
			f.err = f.endMember()
		}
	}
	return n, f.err
}

func (f *restartFinder) beginMember() error {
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
	f.members++
	f.crc, f.size = 0, 0
	if f.members > 1 {
		f.points, f.inflater = nil, flate.NewReader(f.source)
		return nil
	}
	start := f.position()
	f.points = []flate.InflateCheckpoint{{CompressedOffset: start}}
	f.inflater = flate.NewReaderOpts(f.source, flate.WithEobCallback(func(point flate.InflateCheckpoint) {
		point.CompressedOffset += start
		f.add(point)
	}))
	return nil
}

// add keeps as few points as it can, since each holds a window of 32 KiB.
func (f *restartFinder) add(point flate.InflateCheckpoint) {
	last := len(f.points) - 1
	if !point.Final && point.UncompressedOffset-f.points[last].UncompressedOffset < 16<<10 {
		return
	}
	f.stored.mark(point.CompressedOffset)
	f.stored.mark(point.CompressedOffset + inflaterLookahead)
	// Chunks never part inside a file, so only its first point and its last can be of use.
	var window []byte
	if last > 0 && f.points[last-1].UncompressedOffset > f.fileStart && point.UncompressedOffset < f.fileEnd {
		window, f.points = f.points[last].Window[:0], f.points[:last]
	}
	point.Window = append(window, point.Window...)
	f.points = append(f.points, point)
}

func (f *restartFinder) endMember() error {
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

// forgetBefore drops the points that a chunk starting at tarOffset has no use for. The first left is its own.
func (f *restartFinder) forgetBefore(tarOffset int64) {
	for len(f.points) > 1 && f.points[1].UncompressedOffset <= tarOffset {
		f.points = f.points[1:]
	}
}

// storedEnd is how far the file must be read to inflate it up to tarOffset, if that is known yet.
func (f *restartFinder) storedEnd(tarOffset int64) (int64, bool) {
	for _, point := range f.points {
		if point.UncompressedOffset >= tarOffset {
			return point.CompressedOffset + inflaterLookahead, true
		}
	}
	return 0, false
}
