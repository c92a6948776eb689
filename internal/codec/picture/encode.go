package picture

import (
	"bytes"
	"fmt"
	"image"
	"image/jpeg"
)

// maxJPEGSide is libjpeg's limit, a little under the format's.
const maxJPEGSide = 65500

// EncodeJPEG compresses RGB or grey pixels, told apart by their length, to a baseline JPEG with 4:2:0 colour. The same
// pixels give the same bytes with the same Libraries.
func EncodeJPEG(pixels []byte, shape Shape, quality int) ([]byte, error) {
	if err := CheckSize(shape); err != nil {
		return nil, err
	}
	count := shape.Width * shape.Height
	switch {
	case quality < 1 || quality > 100:
		return nil, fmt.Errorf("a JPEG's quality runs from 1 to 100, and %d is outside that", quality)
	case max(shape.Width, shape.Height) > maxJPEGSide:
		return nil, fmt.Errorf("a picture of %v is past JPEG's limit of %d pixels a side", shape, maxJPEGSide)
	case len(pixels) != count && len(pixels) != count*rgb:
		return nil, fmt.Errorf("%d bytes are not the pixels of a %v picture", len(pixels), shape)
	}
	if HasTurbo() {
		return encodeWithTurbo(pixels, shape, quality)
	}
	return encodeInGo(pixels, shape, quality)
}

func encodeInGo(pixels []byte, shape Shape, quality int) ([]byte, error) {
	bounds := image.Rect(0, 0, shape.Width, shape.Height)
	var picture image.Image = &image.Gray{Pix: pixels, Stride: shape.Width, Rect: bounds}
	if count := shape.Width * shape.Height; len(pixels) > count {
		colored := image.NewRGBA(bounds)
		for i := range count {
			*(*[4]byte)(colored.Pix[4*i:]) = [4]byte{pixels[rgb*i], pixels[rgb*i+1], pixels[rgb*i+2], 0xff}
		}
		picture = colored
	}
	var file bytes.Buffer
	err := jpeg.Encode(&file, picture, &jpeg.Options{Quality: quality})
	return file.Bytes(), err
}
