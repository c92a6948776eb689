package video

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/decoded"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// revision is part of the decoded cache's key. Raise it with any change to a clip's frames, or to an entry's layout.
const revision = "video 1"

// IsRandom reports whether each epoch draws other frames of a video.
func (o *Output) IsRandom() bool { return o.clip.IsRandom() }

// CanCache implements output.Cacher.
func (o *Output) CanCache() (bool, error) {
	if o.IsRandom() {
		return false, setting.Errorf("a clip that starts at random has other frames in each epoch, so they cannot be cached; use clip=T:start=center, clip=T:start=first or spread=T, or leave out {cache-decoded}")
	}
	_, err := o.steps.Split()
	return err == nil, err
}

// UseCache implements output.Cacher.
func (o *Output) UseCache(cache *output.DecodedCache) {
	kept, _ := o.steps.Split()     // CanCache has succeeded,
	release, _ := ffmpeg.Release() // and so has New
	o.cache = cache.Open(fmt.Sprintf("video %v,%v", &o.clip, kept), fmt.Sprintf("%s, %s, %s", revision, release, decode.Identity()))
}

// entryOf names what is kept of a row's video. It is nil where nothing is.
func (f *filler) entryOf(row int, file []byte) *output.Entry {
	if f.cache == nil || f.batch.IsStandIn() {
		return nil
	}
	return new(f.cache.Entry(f.batch.Items[row], 0, "", file, false))
}

// canKeep reports whether the decoded cache takes so many bytes, and a worker may hold them unreserved.
func (f *filler) canKeep(bytes int) bool {
	const mostBytes, shareOfValues = 240 << 20, 8
	return int64(bytes) <= min(mostBytes, f.batch.MostValueBytes()/shareOfValues)
}

// entryHeader begins an entry. The frames' numbers follow as uint32, and then the pixels of each different frame.
type entryHeader struct {
	Width, Height, Orientation uint32
	From, To, Zero             float64
}

// newEntry lays out an entry in scratch, whose last bytes are yet to be filled with the pixels.
func newEntry(scratch []byte, c *choice, pixelBytes int) []byte {
	header := entryHeader{uint32(c.origin.Width), uint32(c.origin.Height), uint32(c.origin.Orientation), c.span.From, c.span.To, c.span.Zero}
	entry, _ := binary.Append(scratch[:0], binary.LittleEndian, header) // which has a fixed size
	for _, number := range c.numbers {
		entry = binary.LittleEndian.AppendUint32(entry, uint32(number))
	}
	return slices.Grow(entry, pixelBytes+decoded.TrailerBytes)[:len(entry)+pixelBytes]
}

// parseEntry does not copy the pixels. They are nil for an entry that was not found.
func parseEntry(entry []byte, length int) (c choice, pixels []byte) {
	var header entryHeader
	read, err := binary.Decode(entry, binary.LittleEndian, &header)
	if err != nil || len(entry) <= read+4*length {
		return c, nil
	}
	c.origin.Width, c.origin.Height, c.origin.Orientation = int(header.Width), int(header.Height), int(header.Orientation)
	c.span = output.Span{From: header.From, To: header.To, Zero: header.Zero}
	for i := range length {
		c.numbers = append(c.numbers, int(binary.LittleEndian.Uint32(entry[read+4*i:])))
	}
	return c, entry[read+4*length:]
}
