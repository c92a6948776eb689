package tarshard

import (
	"bufio"
	"io"

	"github.com/klauspost/compress/flate"
)

// restartPoints inflates somebody else's compressed shard for its index, and notes the places at which inflating can begin.
type restartPoints struct {
	source *bufio.Reader
	stored *rangeSummer // lies under source, and is told where chunks may begin and end
	// lookahead is how far past a point the inflater reads before it gives all that precedes the point.
	lookahead int64
	// fileStart and fileEnd place the content of the file that is being read, in the tar stream.
	fileStart, fileEnd int64

	points   []flate.InflateCheckpoint // in order, with offsets from the start of the file
	inflated int64
	frames   int // of zstd, that have ended and were not empty

	// begin opens the next gzip member or zstd frame, or gives io.EOF. end follows the last byte of its content.
	begin    func() (io.Reader, error)
	end      func() error
	inflater io.Reader // nil between two
	err      error     // kept, because io.ReadFull drops one that comes with the last bytes
}

func (r *restartPoints) Read(p []byte) (n int, err error) {
	for n == 0 && r.err == nil && len(p) > 0 {
		if r.inflater == nil {
			r.inflater, r.err = r.begin()
			continue
		}
		n, r.err = r.inflater.Read(p)
		r.inflated += int64(n)
		if r.err == io.EOF { //nolint:errorlint // a wrapped one is the source's own failure
			r.inflater, r.err = nil, r.end()
		}
	}
	return n, r.err
}

// position is that of source, in the file.
func (r *restartPoints) position() int64 { return r.stored.size - int64(r.source.Buffered()) }

func (r *restartPoints) mark(point flate.InflateCheckpoint) {
	r.stored.mark(point.CompressedOffset)
	r.stored.mark(point.CompressedOffset + r.lookahead)
}

// addHere notes a point that needs nothing of what came before. It replaces one at the same place in the tar stream, so
// that no stored bytes lie between two chunks.
func (r *restartPoints) addHere() {
	if last := len(r.points) - 1; last >= 0 && r.points[last].UncompressedOffset == r.inflated {
		r.points = r.points[:last]
	}
	point := flate.InflateCheckpoint{CompressedOffset: r.position(), UncompressedOffset: r.inflated}
	r.mark(point)
	r.points = append(r.points, point)
}

// forgetBefore drops the points that a chunk starting at tarOffset has no use for. The first left is its own.
func (r *restartPoints) forgetBefore(tarOffset int64) {
	for len(r.points) > 1 && r.points[1].UncompressedOffset <= tarOffset {
		r.points = r.points[1:]
	}
}

// storedEnd is how far the file must be read to inflate it up to tarOffset, if that is known yet.
func (r *restartPoints) storedEnd(tarOffset int64) (int64, bool) {
	for _, point := range r.points {
		if point.UncompressedOffset >= tarOffset {
			return point.CompressedOffset + r.lookahead, true
		}
	}
	return 0, false
}
