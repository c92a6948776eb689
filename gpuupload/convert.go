package gpuupload

import (
	"math"
	"unsafe"

	"github.com/x448/float16"
)

// converter does on the host what kernel/convert.cu does on a GPU.
type converter struct {
	Pictures
	element
	scales []scale
	// bits holds the result for each channel and level.
	bits [3][256]uint32
	// noise holds the result for each sum of random bytes.
	noise []uint32
}

func newConverter(p Pictures) *converter {
	c := &converter{Pictures: p, scales: p.scales(), element: p.element()}
	for channel, s := range c.scales[:p.Channels] {
		for level := range 256 {
			value := float32(level)
			if c.code != asUint8 {
				value = (value/255 - s.mean) / s.deviation
			}
			c.bits[channel][level] = c.bitsOf(value)
		}
	}
	for sum := 0; p.Erasures > 0 && sum <= largestByteSum; sum++ {
		c.noise = append(c.noise, c.bitsOf(normalOf(int64(sum))))
	}
	return c
}

func (e element) bitsOf(value float32) uint32 {
	bits := math.Float32bits(value)
	switch e.code {
	case asUint8:
		return uint32(min(max(value, 0), 255))
	case asFloat16:
		return uint32(float16.Fromfloat32(value).Bits())
	case asBFloat16:
		return (bits + 0x7fff + bits>>16&1) >> 16 // to the nearest, and ties to even
	}
	return bits
}

// convert converts one picture. The two slices do not overlap.
func (c *converter) convert(dst, src []byte, flip bool) {
	if !c.convertVectorized(dst, src, flip) {
		c.convertPortably(dst, src, flip)
	}
}

func (c *converter) convertPortably(dst, src []byte, flip bool) {
	switch c.bytes {
	case 1:
		lookUp[uint8](c, dst, src, flip)
	case 2:
		lookUp[uint16](c, dst, src, flip)
	default:
		lookUp[uint32](c, dst, src, flip)
	}
}

// valuesOf returns a converted picture's values, and how far apart those of neighbouring pixels and channels lie.
func valuesOf[T uint8 | uint16 | uint32](c *converter, dst []byte) (values []T, pixelStep, channelStep int) {
	values = unsafe.Slice((*T)(unsafe.Pointer(&dst[0])), len(dst)/c.bytes)
	if c.ChannelsFirst {
		return values, 1, c.Height * c.Width
	}
	return values, c.Channels, 1
}

func lookUp[T uint8 | uint16 | uint32](c *converter, dst, src []byte, flip bool) {
	values, pixelStep, channelStep := valuesOf[T](c, dst)
	first, step := 0, c.Channels
	if flip {
		first, step = (c.Width-1)*c.Channels, -c.Channels
	}
	for y := range c.Height {
		line := rowOf(src, y, c.Width*c.Channels)
		for channel := range c.Channels {
			bits, from, to := &c.bits[channel], first+channel, y*c.Width*pixelStep+channel*channelStep
			for range c.Width {
				values[to] = T(bits[line[from]])
				from, to = from+step, to+pixelStep
			}
		}
	}
}

// erase overwrites a box of a converted picture.
func (c *converter) erase(dst []byte, box Erasure) {
	switch c.bytes {
	case 1:
		overwrite[uint8](c, dst, box)
	case 2:
		overwrite[uint16](c, dst, box)
	default:
		overwrite[uint32](c, dst, box)
	}
}

func overwrite[T uint8 | uint16 | uint32](c *converter, dst []byte, box Erasure) {
	values, pixelStep, channelStep := valuesOf[T](c, dst)
	noise := func(place int) T {
		bits := randomBits(box.NoiseSeed, uint32(place))
		if c.code == asUint8 {
			return T(bits >> 56)
		}
		return T(c.noise[sumOfBytes(bits)])
	}
	for channel := range c.Channels {
		value, varies := T(c.bitsOf(box.Value[channel])), box.NoiseSeed != 0 && !box.IsOneColor
		if box.NoiseSeed != 0 {
			value = noise(channel)
		}
		for y := range int(box.Height) {
			first := (int(box.Y)+y)*c.Width + int(box.X)
			for pixel := first; pixel < first+int(box.Width); pixel++ {
				if varies {
					value = noise(pixel*c.Channels + channel)
				}
				values[pixel*pixelStep+channel*channelStep] = value
			}
		}
	}
}

// Convert does on the host, for all the Rows in src, what a PictureBuffer does on their way to a device. The Pictures must
// pass Check.
func (p Pictures) Convert(dst, src []byte, erasures ...Erasure) {
	p.Erasures = len(erasures)
	c := newConverter(p)
	for row := range p.Rows {
		result := rowOf(dst, row, p.ResultRowBytes())
		c.convert(result, rowOf(src, row, p.RowBytes()), false)
		for _, box := range erasures {
			c.erase(result, box)
		}
	}
}
