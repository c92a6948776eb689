package gpuupload

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

var imageNetMean, imageNetStd = [3]float32{0.485, 0.456, 0.406}, [3]float32{0.229, 0.224, 0.225}

// allPictures yields each kind of conversion, at widths round those of a vector and of a block of threads.
func allPictures() iter.Seq[Pictures] {
	return func(yield func(Pictures) bool) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, dtype := range []string{"uint8", "float32", "float16", "bfloat16"} {
			for kind := range 4 {
				for i, width := range []int{1, 7, 8, 9, 31, 256, 259, 300, 301} {
					p := Pictures{Rows: 3, Height: 1 + i%3, Width: width, Channels: 1 + kind&2, DType: dtype, ChannelsFirst: kind&1 == 1, Erasures: i % 4}
					for c := range p.Mean {
						// The last two widths overflow float16, and underflow it.
						if size := map[int]float32{259: 0.3, 300: 1e-5, 301: 1e4}[width]; dtype != "uint8" && width != 256 {
							p.Mean[c], p.Std[c] = random.Float32(), (0.5+random.Float32())*cmp.Or(size, 1)
						}
					}
					if !yield(p) {
						return
					}
				}
			}
		}
	}
}

// levels puts every level in every channel of a line of 256 pixels.
func levels(size, seed int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i*37 + i/768*11 + seed)
	}
	return data
}

// fill fills rows, of which the odd ones are flipped, and returns what portable Go makes of them.
func fill(buffer PictureBuffer, rows, seed int) []byte {
	p := buffer.Pictures()
	want := make([]byte, rows*p.ResultRowBytes())
	for row := range rows {
		picture, flip := levels(p.RowBytes(), seed+row), (seed+row)%2 == 1
		newConverter(p).convertPortably(rowOf(want, row, p.ResultRowBytes()), picture, flip)
		copy(rowOf(buffer.Host(), row, p.RowBytes()), picture)
		buffer.Filled(row, flip)
		for number := range p.Erasures * (rows - 2 + row) / 3 { // some rows have fewer than the last time
			box := Erasure{X: int32(number * p.Width / 4), Y: int32(p.Height / 3), Width: int32(p.Width+1) / 2, Height: int32(p.Height+1) / 2, Value: [3]float32{-1.5, 7.7, 300}}
			if kind := (number + row + p.Width) % 3; kind > 0 {
				box.NoiseSeed, box.IsOneColor = uint32(row-p.Width), kind == 2
			}
			newConverter(p).erase(rowOf(want, row, p.ResultRowBytes()), box)
			if err := Erase(buffer, row, number, box); err != nil {
				panic(err)
			}
		}
	}
	return want
}

func testConversions(t *testing.T, name string) {
	device, err := Open(name)
	check.NoError(t, err)
	for p := range allPictures() {
		buffer, err := device.AllocPictures(p)
		check.NoError(t, err)
		for _, rows := range []int{3, 2} {
			want := fill(buffer, rows, 0)
			if rows == 3 {
				buffer.CopyRow(2, 1)
				copy(rowOf(want, 2, p.ResultRowBytes()), rowOf(want, 1, p.ResultRowBytes()))
			}
			check.NoError(t, buffer.Upload(rows*p.RowBytes()))
			got, err := buffer.Result()
			check.NoError(t, err)
			check.True(t, bytes.Equal(got, want), "%d rows of %+v differ from portable Go's", rows, p)
			check.NoError(t, buffer.Recycle())
		}
		check.ErrorContains(t, buffer.Upload(4*p.RowBytes()), "cannot upload")
		check.NoError(t, buffer.Free())
	}
	check.NoError(t, device.Close())
}

func TestHostConvertsAsPortableGoDoes(t *testing.T) { testConversions(t, "cpu") }

func TestPortableConversion(t *testing.T) {
	convert := func(p Pictures, flip bool) []byte {
		p.Rows, p.Height, p.Width, p.Channels = 1, 1, 2, 3
		result := make([]byte, p.ResultRowBytes())
		newConverter(p).convertPortably(result, []byte{0, 51, 102, 153, 204, 255}, flip)
		return result
	}
	encode := func(values any) []byte {
		encoded, err := binary.Append(nil, binary.NativeEndian, values)
		check.NoError(t, err)
		return encoded
	}
	check.Equal(t, convert(Pictures{DType: "uint8"}, true), []byte{153, 204, 255, 0, 51, 102})
	check.Equal(t, convert(Pictures{DType: "uint8", ChannelsFirst: true}, true), []byte{153, 0, 204, 51, 255, 102})
	check.Equal(t, convert(Pictures{DType: "float32"}, false), encode([]float32{0, 0.2, 0.4, 0.6, 0.8, 1}))
	check.Equal(t, convert(Pictures{DType: "float16"}, false), encode([]uint16{0, 0x3266, 0x3666, 0x38cd, 0x3a66, 0x3c00}))
	check.Equal(t, convert(Pictures{DType: "bfloat16"}, false), encode([]uint16{0, 0x3e4d, 0x3ecd, 0x3f1a, 0x3f4d, 0x3f80}))
	check.Equal(t, convert(Pictures{DType: "float32", Mean: [3]float32{0.6, 0, 0.4}, Std: [3]float32{0.5, 2, 4}}, false),
		encode([]float32{-1.2, 0.1, 0, 0, 0.4, 0.15}))
}

func erased(t *testing.T, p Pictures, box Erasure) []byte {
	p.Rows, p.Erasures = 1, 1
	buffer, err := host{}.AllocPictures(p)
	check.NoError(t, err)
	defer func() { check.NoError(t, buffer.Free()) }()
	copy(buffer.Host(), []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12})
	buffer.Filled(0, true)
	check.NoError(t, Erase(buffer, 0, 0, box))
	check.ErrorContains(t, Erase(buffer, 0, 1, box), "room for 1")
	check.ErrorContains(t, Erase(buffer, 0, 0, Erasure{X: 1, Width: int32(p.Width)}), "in a picture of")
	check.NoError(t, buffer.Upload(p.RowBytes()))
	result, err := buffer.Result()
	check.NoError(t, err)
	return bytes.Clone(result)
}

func TestErasingFollowsTheFlip(t *testing.T) {
	p, box := Pictures{Height: 2, Width: 2, Channels: 3, DType: "uint8"}, Erasure{X: 1, Width: 1, Height: 1, Value: [3]float32{-4, 77, 300}}
	check.Equal(t, erased(t, p, box), []byte{4, 5, 6, 0, 77, 255, 10, 11, 12, 7, 8, 9})
	p.ChannelsFirst = true
	check.Equal(t, erased(t, p, box), []byte{4, 0, 10, 7, 5, 77, 11, 8, 6, 255, 12, 9})
}

func TestNoiseIsNormalAndIndependent(t *testing.T) {
	const side, count = 300, 3 * 300 * 300
	noise := func(box Erasure) []float32 {
		box.Width, box.Height = side, side
		values := make([]float32, count)
		_, err := binary.Decode(erased(t, Pictures{Height: side, Width: side, Channels: 3, DType: "float32"}, box), binary.NativeEndian, values)
		check.NoError(t, err)
		return values
	}
	values, others := noise(Erasure{NoiseSeed: 1}), noise(Erasure{NoiseSeed: 2})
	var squares, fourths, withNext, withOther, furthest float64
	for i, value := range values {
		v := float64(value)
		squares, fourths = squares+v*v/count, fourths+v*v*v*v/count
		withNext, withOther = withNext+v*float64(values[(i+1)%count])/count, withOther+v*float64(others[i])/count
	}
	for i, value := range slices.Sorted(slices.Values(values)) {
		furthest = max(furthest, math.Abs(float64(i)/count-math.Erfc(-float64(value)/math.Sqrt2)/2))
	}
	check.True(t, furthest < 0.004 && math.Abs(squares-1) < 0.01 && math.Abs(fourths-3) < 0.07, "%.4f from the normal curve, with moments %.3f and %.3f", furthest, squares, fourths)
	check.True(t, math.Abs(withNext) < 0.007 && math.Abs(withOther) < 0.007, "correlations of %.4f and %.4f", withNext, withOther)
	check.Equal(t, noise(Erasure{NoiseSeed: 1, IsOneColor: true}), slices.Repeat(values[:3], side*side))
}

func TestBadPictures(t *testing.T) {
	for want, change := range map[string]func(*Pictures){
		"unknown dtype":     func(p *Pictures) { p.DType = "float64" },
		"1 or 3 channels":   func(p *Pictures) { p.Channels = 4 },
		"of 0 pictures":     func(p *Pictures) { p.Rows = 0 },
		"of 65536x65536":    func(p *Pictures) { p.Width, p.Height = 1<<16, 1<<16 },
		"not uint8":         func(p *Pictures) { p.DType = "uint8" },
		"deviation of 0":    func(p *Pictures) { p.Std[2] = 0 },
		"a mean of NaN":     func(p *Pictures) { p.Mean[1] = float32(math.NaN()) },
		"deviation of +Inf": func(p *Pictures) { p.Std[0] = float32(math.Inf(1)) },
	} {
		p := Pictures{Rows: 1, Height: 1, Width: 1, Channels: 3, DType: "float16", Mean: imageNetMean, Std: imageNetStd}
		change(&p)
		_, err := host{}.AllocPictures(p)
		check.ErrorContains(t, err, want)
	}
}

func BenchmarkConvert(b *testing.B) {
	for _, dtype := range []string{"uint8", "float32", "float16", "bfloat16"} {
		c := newConverter(Pictures{Rows: 1, Height: 224, Width: 224, Channels: 3, DType: dtype, ChannelsFirst: true})
		dst, src := make([]byte, c.ResultRowBytes()), levels(c.RowBytes(), 0)
		for name, convert := range map[string]func(dst, src []byte, flip bool){"best": c.convert, "portable": c.convertPortably} {
			b.Run(fmt.Sprint(dtype, "/", name), func(b *testing.B) {
				for b.Loop() {
					convert(dst, src, true)
				}
			})
		}
	}
}
