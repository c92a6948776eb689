package container

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// MaxPackets bounds the packets of a file's tracks together. FFmpeg takes about 50 bytes for each that an MP4 file's
// tables claim, before anything can be asked of it.
const MaxPackets = 8_000_000

type box struct {
	name    string
	content []byte
	isCut   bool
}

// boxes yields the boxes that stand side by side in data.
func boxes(data []byte) iter.Seq[box] {
	return func(yield func(box) bool) {
		for len(data) >= 8 {
			size, header := uint64(binary.BigEndian.Uint32(data)), uint64(8)
			if size == 1 && len(data) >= 16 {
				size, header = binary.BigEndian.Uint64(data[8:]), 16
			} else if size == 0 {
				size = uint64(len(data))
			}
			end := min(size, uint64(len(data)))
			if size < header || !yield(box{string(data[4:8]), data[header:end], size > end}) {
				return
			}
			data = data[end:]
		}
	}
}

// word is the n-th number of 32 bits in a box, where 0 is its version and flags.
func (b box) word(n int) float64 {
	if len(b.content) < 4*n+4 {
		return 0
	}
	return float64(binary.BigEndian.Uint32(b.content[4*n:]))
}

func checkMP4(data []byte) error {
	var last box
	for b := range boxes(data) {
		if bytes.ContainsFunc([]byte(b.name), func(r rune) bool { return r < 'a' || r > 'z' }) {
			break // some cameras append data of their own
		}
		last = b
	}
	if last.isCut || last.name == "moof" { // a fragment's header is followed by its data
		return ErrCutShort
	}
	var all tables
	all.read(data, 0)
	// A real packet takes some bytes of the file. Edits that overlap may list it again.
	const leastPacketBytes, slack = 4, 500_000
	switch packets := all.packets(); {
	case all.isCompressed:
		return errors.New("the file's header is compressed (write it anew with ffmpeg -c copy)")
	case packets > float64(len(data)/leastPacketBytes+slack):
		return damaged("its tables list %.0f packets in %d bytes", packets, len(data))
	case packets > MaxPackets:
		return fmt.Errorf("the file is past the limit of %d packets; cut it into shorter ones", MaxPackets)
	}
	return nil
}

// tables are what a track's boxes claim. The counts are floats so that they cannot overflow.
type tables struct {
	sized, timed, edits, chunks float64
	chunkRuns                   box
	isSound, isPlainSound       bool // plain sound lists each sample, and FFmpeg makes packets of many
	isCompressed                bool
	others                      float64 // the packets of inner tracks and of fragments
}

var nestingBoxes = []string{"moov", "mdia", "minf", "stbl", "edts", "dinf", "udta", "mvex", "moof", "traf"}

func (t *tables) read(data []byte, depth int) {
	const mostDepth = 10 // as in FFmpeg
	for b := range boxes(data) {
		switch b.name {
		case "trak":
			var track tables
			if depth < mostDepth {
				track.read(b.content, depth+1)
			}
			t.others += track.packets()
		case "hdlr":
			t.isSound = t.isSound || has(b.content, 8, "soun")
		case "stsz", "stz2":
			t.sized = max(t.sized, b.word(2))
		case "stts", "ctts":
			var count float64
			for entry := range min(int(b.word(1)), len(b.content)/8) {
				count += b.word(2 + 2*entry)
			}
			t.timed = max(t.timed, count)
			if b.name == "stts" {
				t.isPlainSound = b.word(1) == 1 && b.word(3) == 1
			}
		case "stsc":
			t.chunkRuns = b
		case "stco", "co64":
			t.chunks = b.word(1)
		case "elst":
			t.edits = b.word(1)
		case "trun":
			t.others += b.word(1)
		case "cmov":
			t.isCompressed = true
		default:
			if depth < mostDepth && slices.Contains(nestingBoxes, b.name) {
				t.read(b.content, depth+1)
			}
		}
	}
}

func (t *tables) packets() float64 {
	count := max(t.sized, t.timed)
	if t.isSound && t.isPlainSound {
		const samplesInPacket = 1024
		count = t.chunks
		runs := min(int(t.chunkRuns.word(1)), len(t.chunkRuns.content)/12)
		for run := range runs {
			next := t.chunks + 1
			if run+1 < runs {
				next = t.chunkRuns.word(5 + 3*run)
			}
			count += max(0, next-t.chunkRuns.word(2+3*run)) * t.chunkRuns.word(3+3*run) / samplesInPacket
		}
	}
	return count*max(1, t.edits-1) + t.others // the first of two edits is as a rule a mere delay
}
