package decode

import (
	"math"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/steps"
)

// Each method of vectors that is called here does the first part of the work, and returns how many bytes that was. The
// Go that follows does the rest, with the same results.

// adjustColors runs an operation that changes each pixel in place. Each rounds as Pillow does.
func adjustColors(pixels []byte, channels int, op *steps.Op, v vectors) {
	switch factor := float32(op.Amount); op.Kind {
	case steps.Brightness:
		blendWithLevel(pixels, 0, factor, v)
	case steps.Contrast:
		blendWithLevel(pixels, meanGrey(pixels, channels, v), factor, v)
	case steps.Saturation:
		if channels == rgb {
			saturate(pixels, factor, v)
		}
	case steps.Hue:
		if channels == rgb {
			turnHue(pixels, byte(int(op.Amount*255)), v)
		}
	case steps.Permute:
		order := int(op.Amount)
		for p := pixels; channels == rgb && len(p) >= rgb; p = p[rgb:] {
			old := [4]byte{p[0], p[1], p[2]}
			p[0], p[1], p[2] = old[order&3], old[order>>2&3], old[order>>4&3]
		}
	case steps.AutoContrast:
		mapByHistogram(pixels, channels, stretchLevels)
	case steps.Equalize:
		mapByHistogram(pixels, channels, equalizeLevels)
	case steps.Posterize:
		levelMap{keeps: ^byte(0xff >> int(op.Amount)), invertsFrom: 256}.apply(pixels, v)
	case steps.Solarize:
		levelMap{keeps: 0xff, invertsFrom: int(math.Ceil(op.Amount))}.apply(pixels, v)
	case steps.SolarizeAdd:
		levelMap{keeps: 0xff, invertsFrom: 256, addsToDark: byte(op.Amount)}.apply(pixels, v)
	}
}

// levelMap is posterizing and both ways of solarizing in one.
type levelMap struct {
	keeps       byte // these bits
	invertsFrom int
	addsToDark  byte // to the levels below 128
}

func (m levelMap) apply(pixels []byte, v vectors) {
	pixels = pixels[v.mapLevels(pixels, m):]
	if len(pixels) == 0 {
		return
	}
	var table [256]byte
	for level := range table {
		table[level] = byte(level) & m.keeps
		if level >= m.invertsFrom {
			table[level] ^= 0xff
		}
		if level < 128 {
			table[level] += m.addsToDark
		}
	}
	lookUp(pixels, &table)
}

func lookUp(pixels []byte, table *[256]byte) {
	for i, level := range pixels {
		pixels[i] = table[level]
	}
}

// blend moves a level away from base by a factor. The conversion keeps arm64 from fusing the two steps.
func blend(base, level byte, factor float32) byte {
	return clampLevel(int32(float32(base) + float32(factor*float32(int32(level)-int32(base)))))
}

func blendWithLevel(pixels []byte, base byte, factor float32, v vectors) {
	pixels = pixels[v.blend(pixels, base, factor):]
	if len(pixels) > 0 {
		var table [256]byte
		for level := range table {
			table[level] = blend(base, byte(level), factor)
		}
		lookUp(pixels, &table)
	}
}

func meanGrey(pixels []byte, channels int, v vectors) byte {
	sum, count := 0, len(pixels)/channels
	if channels == 1 {
		for _, level := range pixels {
			sum += int(level)
		}
	} else {
		for p := pixels[v.sumGreys(pixels, &sum):]; len(p) >= rgb; p = p[rgb:] {
			sum += int(picture.Luma(p[0], p[1], p[2]))
		}
	}
	return byte((2*sum + count) / (2 * count))
}

func saturate(pixels []byte, factor float32, v vectors) {
	for p := pixels[v.saturate(pixels, factor):]; len(p) >= rgb; p = p[rgb:] {
		grey := picture.Luma(p[0], p[1], p[2])
		p[0], p[1], p[2] = blend(grey, p[0], factor), blend(grey, p[1], factor), blend(grey, p[2], factor)
	}
}

// turnHue goes through hue, saturation and value of 8 bits each, as torchvision does with Pillow.
func turnHue(pixels []byte, turn byte, v vectors) {
	for p := pixels[v.turnHue(pixels, turn):]; len(p) >= rgb; p = p[rgb:] {
		r, g, b := int32(p[0]), int32(p[1]), int32(p[2])
		value := max(r, g, b)
		chroma := value - min(r, g, b)
		if chroma == 0 {
			continue
		}
		sixths := 4*chroma + r - g // of a turn from red, times chroma
		switch {
		case r == value && g < b:
			sixths = 6*chroma + g - b
		case r == value:
			sixths = g - b
		case g == value:
			sixths = 2*chroma + b - r
		}
		hue, fall := 6*int32(byte(sixths*255/(6*chroma))+turn), value*(chroma*255/value)
		// A channel falls below the value by a share, out of 255, that rises and sinks with the hue.
		for c, share := range [rgb]int32{min(hue-255, 1275-hue), max(255-hue, hue-765), max(765-hue, hue-1275)} {
			p[c] = byte(value - int32(float32(float32(fall*min(max(share, 0), 255))*(1.0/(255*255)))+0.5))
		}
	}
}

// mapByHistogram gives each channel a table of its own. One that has a single level is left as it is.
func mapByHistogram(pixels []byte, channels int, makeTable func(counts [256]int32, lowest, highest int) [256]byte) {
	var counts [rgb][256]int32
	var tables [rgb][256]byte
	if channels == 1 {
		for _, level := range pixels {
			counts[0][level]++
		}
	}
	for p := pixels; channels == rgb && len(p) >= rgb; p = p[rgb:] {
		counts[0][p[0]]++
		counts[1][p[1]]++
		counts[2][p[2]]++
	}
	for c := range channels {
		lowest, highest := 0, 255
		for counts[c][lowest] == 0 {
			lowest++
		}
		for counts[c][highest] == 0 {
			highest--
		}
		tables[c][lowest] = byte(lowest)
		if lowest < highest {
			tables[c] = makeTable(counts[c], lowest, highest)
		}
	}
	if channels == 1 {
		lookUp(pixels, &tables[0])
	}
	for p := pixels; channels == rgb && len(p) >= rgb; p = p[rgb:] {
		p[0], p[1], p[2] = tables[0][p[0]], tables[1][p[1]], tables[2][p[2]]
	}
}

func stretchLevels(_ [256]int32, lowest, highest int) (table [256]byte) {
	scale := 255 / float64(highest-lowest)
	for level := range table {
		table[level] = clampLevel(int32(float64(float64(level)*scale) - float64(float64(lowest)*scale)))
	}
	return table
}

func equalizeLevels(counts [256]int32, _, highest int) (table [256]byte) {
	step := int32(0)
	for _, count := range counts[:highest] {
		step += count
	}
	step /= 255
	below := step / 2
	for level, count := range counts {
		table[level] = byte(level)
		if step > 0 {
			table[level] = clampLevel(below / step)
		}
		below += count
	}
	return table
}

// sharpen moves away from Pillow's SMOOTH, which counts a pixel five times and each neighbour once, and leaves the edges.
func sharpen(dst, src []byte, stride, channels int, factor float32, v vectors) {
	copy(dst, src)
	for line := stride; line+stride < len(src); line += stride {
		from, to := line+channels, line+stride-channels
		for i := from + v.sharpen(dst, src, from, to, stride, channels, factor); i < to; i++ {
			sum := 4*int(src[i]) + 6 // the 6 rounds
			for _, middle := range [...]int{i - stride, i, i + stride} {
				sum += int(src[middle-channels]) + int(src[middle]) + int(src[middle+channels])
			}
			dst[i] = blend(byte(sum/13), src[i], factor)
		}
	}
}
