//go:build !cgo

package ffmpeg

import (
	"fmt"

	"github.com/shardctl/shardctl/internal/codec/libfiles"
	"github.com/shardctl/shardctl/internal/codec/picture"
)

var errNoCgo = fmt.Errorf("%w: videos and M4A sound need FFmpeg's libraries, which a build without cgo cannot load (build with CGO_ENABLED=1)", libfiles.ErrMissing)

// Release fails without cgo.
func Release() (string, error) { return "", errNoCgo }

// Check fails without cgo.
func Check([]byte) error { return errNoCgo }

// HasNoVideo cannot tell without cgo.
func HasNoVideo([]byte) bool { return false }

// Video cannot be opened without cgo.
type Video struct{ Info }

// OpenVideo fails without cgo.
func OpenVideo([]byte, Reserve) (*Video, error) { return nil, errNoCgo }

// Read fails without cgo.
func (*Video) Read([]int, func(int, picture.Pixels)) error { return errNoCgo }

// Close does nothing.
func (*Video) Close() {}

// Sound cannot be opened without cgo.
type Sound struct {
	Rate, Channels int
	Frames         int64
	Runs           []Run
}

// OpenSound fails without cgo.
func OpenSound([]byte) (*Sound, error) { return nil, errNoCgo }

// Read fails without cgo.
func (*Sound) Read([]float32, int64) (int, error) { return 0, errNoCgo }

// Close does nothing.
func (*Sound) Close() {}

// KeyDistance needs cgo.
func (*Video) KeyDistance() int { return 0 }
