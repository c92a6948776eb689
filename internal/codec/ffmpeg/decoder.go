//go:build cgo

package ffmpeg

// #include "library.h"
import "C"

import (
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

// purpose is what a video's decoder is opened for.
type purpose int

const (
	looking  purpose = iota // at the size and kind of a frame, and not at its pixels
	seeking                 // from one key frame to another
	counting                // from the start
)

// withDecoder runs work on a new decoder whose memory has been reserved. If a frame proves larger than was reserved for,
// work runs again.
func (v *Video) withDecoder(p purpose, work func() error) error {
	defer v.closeDecoder()
	for {
		err := v.memory.reserveFor(p, v.scaler.whole)
		if err == nil {
			err = v.openDecoder(v.decoderOptions(p))
		}
		if err != nil {
			return err
		}
		v.file.refused_width, v.file.refused_height = 0, 0
		err = work()
		refused := picture.Shape{Width: int(v.file.refused_width), Height: int(v.file.refused_height)}
		if refused.Width*refused.Height <= v.memory.mostPixels() {
			return err
		}
		v.closeDecoder()
		v.memory.largest = picture.Shape{Width: refused.Width - widthAlignment + 1, Height: refused.Height}
		if err := checkLimits(v.memory.largest, 0, 0); err != nil {
			return err
		}
	}
}

func (v *Video) decoderOptions(p purpose) map[string]string {
	// Without "unaligned", FFmpeg leaves up to 63 of the columns that a stream crops on the left.
	options := map[string]string{"max_pixels": fmt.Sprint(v.memory.mostPixels()), "flags": "+unaligned"}
	switch hasOrphans := slices.ContainsFunc(v.packets, func(p packet) bool { return p.key < 0 }); {
	case p == looking:
		options["flags2"], options["skip_loop_filter"], options["skip_idct"], options["ec"] = "+showall", "all", "all", "0"
	case v.codec != "h264" && (p == seeking || !hasOrphans):
		options["err_detect"] = "explode" // H.264's marks its frames instead, and would stop at harmless things after a seek
	case v.codec == "h264" && (p == counting || v.isReordered):
		options["strict"] = "strict" // or it guesses how many frames to hold back, and drops one where it guessed too few
	}
	return options
}

// memory estimates what a video's decoder takes.
type memory struct {
	reserve  Reserve
	reserved int64
	largest  picture.Shape // of the frames so far
	// The first frame tells these.
	bytesPerPixel float64
	frames        int // that the decoder holds at once
}

const widthAlignment = 64 // FFmpeg rounds a width up to at most this before it counts the pixels

// mostPixels is the largest frame that the decoder may make without asking. It allows for padding, and for the small
// sizes that a call's recording goes through.
func (m *memory) mostPixels() int {
	return max((m.largest.Width+2*widthAlignment)*(m.largest.Height+widthAlignment), 1<<20)
}

// reserveFor takes the shape that frames are converted to.
func (m *memory) reserveFor(p purpose, converted picture.Shape) error {
	// Each frame has its motion vectors, and the decoder has tables of its own.
	const vectorBytes, tableBytes = 0.75, 1
	perPixel := tableBytes + float64(m.frames)*(m.bytesPerPixel+vectorBytes)
	if p == looking { // the least that any reading takes, so that what is far too large is refused without decoding
		perPixel, converted = tableBytes+(1+framesInWork)*(1.5+vectorBytes), m.largest
	}
	bytes := int64(perPixel*float64(m.largest.Width*m.largest.Height)) + int64(3*converted.Width*converted.Height)
	if bytes <= m.reserved {
		return nil
	}
	if m.reserve != nil {
		if err := m.reserve(bytes); err != nil {
			return fmt.Errorf("its frames are %v: %w", m.largest, err)
		}
	}
	m.reserved = bytes
	return nil
}

// giveBack follows the freeing of a decoder. The C library would keep its memory for each thread that has had one.
func (m *memory) giveBack() {
	const large = 64 << 20
	if m.reserved > large {
		C.shardctl_ffmpeg_trim()
	}
}

const framesInWork = 2

// framesHeld is how many frames the decoder, which has made its first, may hold at once.
func (v *Video) framesHeld() int {
	references := map[string]int{"h264": v.option("refs") + v.option("has_b_frames"), "hevc": 6, "vp8": 3, "vp9": 8, "av1": 8}[v.codec]
	return min(max(references, 2), len(v.packets)) + framesInWork
}
