//go:build !cgo

package picture

import "errors"

const (
	hasCgo     = false
	slowReason = "this build has no cgo (build with CGO_ENABLED=1, and install libjpeg62-turbo on Debian, libjpeg-turbo8 on Ubuntu, libjpeg-turbo elsewhere)"
)

func libjpeg() string { return "" }
func libwebp() string { return "" }
func libtiff() string { return "" }

// Nothing below is called without cgo.

type turbo struct{}

func (*turbo) decode(Engine, request, int, *[]byte) (Pixels, error) {
	return Pixels{}, errors.ErrUnsupported
}

func encodeWithTurbo([]byte, Shape, int) ([]byte, error)  { return nil, errors.ErrUnsupported }
func recodeWithRestarts([]byte, int) ([]byte, error)      { return nil, errors.ErrUnsupported }
func libwebpDecode([]byte, Shape, []byte, int, int) error { return errors.ErrUnsupported }
func libtiffDecode([]byte, Header, []byte) error          { return errors.ErrUnsupported }
func unfilter([]byte, int, int, int) bool                 { return false }
