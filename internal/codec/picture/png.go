package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"image/color"
	"io"

	"github.com/klauspost/compress/zlib"

	"github.com/shardctl/shardctl/internal/codec/libdeflate"
)

const (
	pngMagic = "\x89PNG\r\n\x1a\n"
	// Where the fields of the first chunk lie in a file.
	pngWidthAt, pngHeightAt, pngDepthAt, pngColorsAt, pngMethodsAt, pngHeaderEnd = 16, 20, 24, 25, 26, 33
	pngHasPalette                                                                = 3
)

// pngChunk is a chunk's length, kind, body and checksum.
type pngChunk []byte

func (c pngChunk) is(kind string) bool { return string(c[4:8]) == kind }

func (c pngChunk) body() []byte { return c[8 : len(c)-4] }

// nextPNGChunk returns nil where the file is cut.
func nextPNGChunk(data []byte) (chunk pngChunk, rest []byte) {
	if len(data) < 12 || int64(binary.BigEndian.Uint32(data)) > int64(len(data)-12) {
		return nil, nil
	}
	end := 12 + int(binary.BigEndian.Uint32(data))
	return data[:end], data[end:]
}

func readPNGHeader(data []byte) (Header, error) {
	chunk, rest := nextPNGChunk(data[len(pngMagic):])
	if len(chunk) != pngHeaderEnd-len(pngMagic) || !chunk.is("IHDR") {
		return Header{}, failure("PNG", errors.New("it does not begin with its header"))
	}
	picture := Header{format: "PNG"}
	picture.Shape = Shape{int(binary.BigEndian.Uint32(data[pngWidthAt:])), int(binary.BigEndian.Uint32(data[pngHeightAt:]))}
	for ; chunk != nil && !chunk.is("IEND"); chunk, rest = nextPNGChunk(rest) {
		if chunk.is("eXIf") {
			picture.Orientation = exifOrientation(chunk.body())
		}
	}
	return picture, nil
}

// decodePlainPNG takes the usual kind, of 8 bits and not interlaced, several times as fast as Go's decoder does. It
// leaves every other, and any that is irregular, for that to judge.
func (d *Decoder) decodePlainPNG(data []byte, picture Header) (whole raster, ok bool) {
	colorType := data[pngColorsAt]
	if data[pngDepthAt] != 8 || colorType > 6 || string(data[pngMethodsAt:][:3]) != "\x00\x00\x00" {
		return whole, false
	}
	whole.samples = [7]int{0: 1, 2: 3, pngHasPalette: 1, 4: 2, 6: 4}[colorType]
	if whole.samples == 0 || !d.readPNGChunks(data, &whole) {
		return whole, false
	}
	whole.stride = 1 + picture.Width*whole.samples // a row begins with its filter
	size := whole.stride * picture.Height
	const highestRatio = 1032 // of deflate: a few bytes that claim many pixels get no memory
	if size/highestRatio > len(d.compressed) {
		return whole, false
	}
	// The filters read a row of zeros above the first, and a little past the last.
	d.whole = grow(d.whole, whole.stride+size+16)
	clear(d.whole[:whole.stride])
	rows := d.whole[whole.stride:][:size]
	whole.data = rows[1:]
	return whole, inflate(rows, d.compressed) && unfilter(d.whole, whole.stride, picture.Height, whole.samples)
}

// readPNGChunks joins the compressed data, and reads the palette.
func (d *Decoder) readPNGChunks(data []byte, whole *raster) bool {
	d.compressed = d.compressed[:0]
	needsPalette := data[pngColorsAt] == pngHasPalette
	for chunk, rest := nextPNGChunk(data[len(pngMagic):]); chunk != nil; chunk, rest = nextPNGChunk(rest) {
		switch body := chunk.body(); {
		case crc32.ChecksumIEEE(chunk[4:len(chunk)-4]) != binary.BigEndian.Uint32(chunk[len(chunk)-4:]):
			return false
		case chunk.is("IDAT"):
			d.compressed = append(d.compressed, body...)
		case chunk.is("PLTE") && needsPalette:
			whole.palette = d.blackPalette()
			for i := range min(len(body)/rgb, len(whole.palette)) {
				whole.palette[i] = color.NRGBA{body[rgb*i], body[rgb*i+1], body[rgb*i+2], 0xff}
			}
		case chunk.is("tRNS"):
			if whole.palette == nil || len(body) > len(whole.palette) {
				return false
			}
			for i, alpha := range body {
				whole.palette[i].A = alpha
			}
		case chunk.is("IEND"):
			return len(d.compressed) > 0 && needsPalette == (whole.palette != nil)
		}
	}
	return false
}

func inflate(dst, compressed []byte) bool {
	if libdeflate.IsLoaded() {
		return libdeflate.Zlib(dst, compressed)
	}
	return inflateInGo(dst, compressed)
}

// inflateInGo reports whether the zlib stream is sound and fills dst exactly.
func inflateInGo(dst, compressed []byte) bool {
	stream, err := zlib.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return false
	}
	if _, err := io.ReadFull(stream, dst); err != nil {
		return false
	}
	_, err = io.ReadFull(stream, make([]byte, 1))
	return errors.Is(err, io.EOF)
}
