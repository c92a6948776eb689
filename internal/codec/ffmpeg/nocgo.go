//go:build !cgo

package ffmpeg

import (
	"fmt"

	"github.com/shardctl/shardctl/internal/codec/picture"
)

var errNoCgo = fmt.Errorf("%w, which a build without cgo cannot load (build with CGO_ENABLED=1)", ErrUnavailable)

// Release fails without cgo.
func Release() (string, error) { return "", errNoCgo }

// Check fails without cgo.
func Check([]byte) error { return errNoCgo }

// Video cannot be opened without cgo.
type Video struct{ Info }

// OpenVideo fails without cgo.
func OpenVideo([]byte) (*Video, error) { return nil, errNoCgo }

// Read fails without cgo.
func (*Video) Read([]int, *[]byte, func(int, picture.Pixels)) error { return errNoCgo }

// Close does nothing.
func (*Video) Close() {}

// Sound cannot be opened without cgo.
type Sound struct {
	Rate, Channels int
	Frames         int64
	Start          float64
}

// OpenSound fails without cgo.
func OpenSound([]byte) (*Sound, error) { return nil, errNoCgo }

// Read fails without cgo.
func (*Sound) Read([]float32, int64) (int, error) { return 0, errNoCgo }

// Close does nothing.
func (*Sound) Close() {}
