package sound

import (
	"errors"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/container"
)

func openOgg(data []byte) (*Sound, error) {
	parts, err := container.ReadOgg(data)
	if err != nil {
		return nil, err
	}
	if len(parts) == 1 {
		return openOggPart(parts[0])
	}
	c, whole := &chain{parts: parts}, &Sound{}
	for number := range parts {
		if err := c.open(number); err != nil {
			return nil, err
		}
		if number > 0 && (c.current.Rate != whole.Rate || c.current.Channels != whole.Channels) {
			c.Close()
			return nil, errors.New("its rate or channels change on the way")
		}
		whole = &Sound{Rate: c.current.Rate, Channels: c.current.Channels, Frames: whole.Frames + c.current.Frames, decoder: c}
		c.ends = append(c.ends, whole.Frames)
	}
	return whole, nil
}

func openOggPart(part container.OggPart) (*Sound, error) {
	if format, _ := container.Identify(part.File); format == container.FLAC {
		return openFLAC(part.File)
	}
	const largestBlock = 8192
	return openSndfile(part.File, seeks{isVorbis: part.IsVorbis, latest: max(0, part.LastPage-largestBlock)})
}

// chain is the decoder of Ogg files that were joined. One of them is open at a time.
type chain struct {
	parts   []container.OggPart
	ends    []int64
	current *Sound
	number  int // of the current part
}

func (c *chain) open(number int) (err error) {
	if c.current == nil || number != c.number {
		c.Close()
		c.current, err = openOggPart(c.parts[number])
		c.number = number
	}
	return err
}

func (c *chain) Read(dst []float32, first int64) (frames int, err error) {
	for len(dst) > 0 {
		number, _ := slices.BinarySearch(c.ends, first+1)
		if err := c.open(number); err != nil {
			return frames, err
		}
		left := c.ends[number] - first
		count := min(len(dst)/c.current.Channels, int(left))
		if err := c.current.Read(dst[:count*c.current.Channels], c.current.Frames-left, false); err != nil {
			return frames, err
		}
		dst, first, frames = dst[count*c.current.Channels:], first+int64(count), frames+count
	}
	return frames, nil
}

func (c *chain) Close() {
	if c.current != nil {
		c.current.Close()
		c.current = nil
	}
}
