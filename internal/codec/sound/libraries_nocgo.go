//go:build !cgo

package sound

import (
	"fmt"

	"github.com/shardctl/shardctl/internal/codec/libfiles"
)

var errNoCgo = fmt.Errorf("%w: this build cannot load libsndfile (use one built with CGO_ENABLED=1)", libfiles.ErrMissing)

// LoadDecoder needs cgo.
func LoadDecoder() error { return errNoCgo }

// LoadResampler needs cgo.
func LoadResampler() error { return errNoCgo }

// Resample needs cgo.
func Resample(_, _ []float32, _ int, _, _ int64) error { return errNoCgo }

func openSndfile([]byte, seeks) (*Sound, error) { return nil, errNoCgo }
func openMP3([]byte) (*Sound, error)            { return nil, errNoCgo }

// WriteFLAC needs cgo.
func WriteFLAC(string, []float32, int, int, int) error { return errNoCgo }
