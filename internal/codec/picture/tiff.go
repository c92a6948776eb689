package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"math"

	"golang.org/x/image/tiff"
)

// The tags that we read of a TIFF directory, which is also what EXIF is.
const (
	tagWidth       = 256
	tagHeight      = 257
	tagCompression = 259
	tagPhotometric = 262
	tagOrientation = 274
	tagPlanes      = 284
	tagTileWidth   = 322
	tagTileHeight  = 323
	tagExtra       = 338
)

// tiffTag returns a tag of the first directory, in TIFF or BigTIFF, or 0 where it is not there as one whole number.
func tiffTag(data []byte, tag uint64) int {
	number := func(at, size uint64) uint64 {
		var word [8]byte
		switch {
		case at > uint64(len(data)) || size > uint64(len(data))-at:
			return 0
		case data[0] == 'I':
			copy(word[:], data[at:at+size])
			return binary.LittleEndian.Uint64(word[:])
		}
		copy(word[8-size:], data[at:at+size])
		return binary.BigEndian.Uint64(word[:])
	}
	placeBytes, countBytes := uint64(4), uint64(2)
	if number(2, 2) == '+' {
		placeBytes, countBytes = 8, 8
	}
	directory := number(placeBytes, placeBytes)
	for n, at := number(directory, countBytes), directory+countBytes; n > 0 && at < uint64(len(data)); n, at = n-1, at+4+2*placeBytes {
		if number(at, 2) == tag && number(at+4, placeBytes) == 1 {
			size := [17]uint64{1: 1, 3: 2, 4: 4, 8: 2, 9: 4, 16: 8}[number(at+2, 2)%17] // by type
			return int(min(number(at+4+placeBytes, size), math.MaxInt32))
		}
	}
	return 0
}

const exifMagic = "Exif\x00\x00"

func exifOrientation(exif []byte) int {
	if orientation := tiffTag(bytes.TrimPrefix(exif, []byte(exifMagic)), tagOrientation); orientation <= 8 {
		return orientation
	}
	return 0
}

func readTIFFHeader(data []byte) (Header, error) {
	picture := Header{Origin: Origin{Shape{tiffTag(data, tagWidth), tiffTag(data, tagHeight)}, exifOrientation(data)}, format: "TIFF"}
	if picture.Width == 0 || picture.Height == 0 {
		return Header{}, failure("TIFF", errors.New("it does not give its size, or is cut before it does"))
	}
	return picture, CheckSize(Shape{max(1, tiffTag(data, tagTileWidth)), max(1, tiffTag(data, tagTileHeight))})
}

// decodeTIFF asks Go's decoder first, since it keeps palettes and depths, and libtiff for what that does not know.
func (d *Decoder) decodeTIFF(data []byte, picture Header) (decoded image.Image, err error) {
	if tiffTag(data, tagPlanes) == 2 { // Go's would take the planes for pixels
		err = tiff.UnsupportedError("separate planes")
	} else if decoded, err = tiff.Decode(bytes.NewReader(data)); err == nil {
		const fax3, fax4, blackIsZero = 3, 4, 1
		grey, isGrey := decoded.(*image.Gray)
		if coding := tiffTag(data, tagCompression); isGrey && (coding == fax3 || coding == fax4) && tiffTag(data, tagPhotometric) == blackIsZero {
			for i := range grey.Pix { // Go's takes every fax for black on white
				grey.Pix[i] ^= 0xff
			}
		}
		return decoded, nil
	}
	if d.Engine == GoOnly || libtiff() == "" {
		return nil, fmt.Errorf("%w (more kinds of TIFF are read with cgo and libtiff)", err)
	}
	canvas := image.NewRGBA(picture.Bounds())
	if err := libtiffDecode(data, picture, canvas.Pix); err != nil {
		return nil, err
	}
	const lastGrey, straightAlpha = 1, 2
	if tiffTag(data, tagPhotometric) <= lastGrey && tiffTag(data, tagExtra) == straightAlpha && tiffTag(data, tagPlanes) != 2 {
		return (*image.NRGBA)(canvas), nil // the one kind that libtiff does not premultiply
	}
	return canvas, nil
}
