package decode

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

// Origin is a picture's size as it is stored, and how it is turned upright.
type Origin = picture.Origin

// Pixels is part of a decoded picture.
type Pixels = picture.Pixels

// CanAddRestartMarkers and AddRestartMarkers are package picture's.
var (
	CanAddRestartMarkers = picture.CanAddRestartMarkers
	AddRestartMarkers    = picture.AddRestartMarkers
)

// EncodeJPEG compresses decoded pixels.
func EncodeJPEG(pixels []byte, shape Shape, quality int) ([]byte, error) {
	return picture.EncodeJPEG(pixels, picture.Shape(shape), quality)
}

// IsImageField reports whether a field is named like a picture.
func IsImageField(name string) bool {
	switch name[strings.LastIndexByte(name, '.')+1:] {
	case "jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "gif", "bmp", "tif", "tiff", "img", "image":
		return true
	}
	return false
}

// revision goes up with each change, here or in package picture, that changes a pixel.
const revision = 2

// Identity names all that decides a picture's pixels besides its bytes and the steps: this package's revision, the
// libraries that it found, and the Go decoders that stand in for them.
func Identity() string {
	parts := append([]string{fmt.Sprint("shardctl ", revision), runtime.Version(), runtime.GOARCH}, picture.Libraries()...)
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "golang.org/x/image" {
				parts = append(parts, "x/image "+module.Version)
			}
		}
	}
	return strings.Join(parts, ", ")
}

var digits = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[0-9]+`) })

// ComparePictureNames puts 9.jpg before 10.jpg. Python's hf/_vision.py has the same order.
func ComparePictureNames(a, b string) int {
	widened := func(number string) string { return strings.Repeat("0", max(0, 20-len(number))) + number }
	return cmp.Or(strings.Compare(digits().ReplaceAllStringFunc(a, widened), digits().ReplaceAllStringFunc(b, widened)), strings.Compare(a, b))
}
