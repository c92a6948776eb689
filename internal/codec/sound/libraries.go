//go:build cgo

package sound

/*
#cgo CFLAGS: -O3
#cgo linux LDFLAGS: -ldl
#include <stdlib.h>
#include "libraries.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/container"
	"github.com/shardctl/shardctl/internal/codec/libfiles"
)

// loader returns a function that loads a library once. Its error says how to install it.
func loader(name, versions, debian, conda string, load func(file *C.char) C.bool) func() error {
	return sync.OnceValue(func() error {
		if libfiles.Load(name, strings.Fields(versions), load) {
			return nil
		}
		return fmt.Errorf("%w: %s (install it with `apt install %s` or `conda install -c conda-forge %s`, or name its file in SHARDCTL_%s)",
			libfiles.ErrMissing, name, debian, conda, strings.ToUpper(name))
	})
}

var (
	// LoadDecoder loads libsndfile, which reads FLAC, Ogg, SPHERE and compressed WAV.
	LoadDecoder = loader("libsndfile", "1", "libsndfile1", "libsndfile", func(file *C.char) C.bool { return C.sound_load_sndfile(file) })
	// LoadResampler loads soxr.
	LoadResampler = loader("libsoxr", "0", "libsoxr0", "soxr", func(file *C.char) C.bool { return C.sound_load_soxr(file) })

	loadMP3 = loader("libmpg123", "0", "libmpg123-0", "mpg123", func(file *C.char) C.bool { return C.sound_load_mpg123(file) })
	// libsndfile brings libFLAC along, unless it is the one of Python's soundfile, which hides its own.
	loadFLAC = loader("libFLAC", "14 12 8", "flac", "libflac", func(file *C.char) C.bool { return C.sound_load_flac(nil) || C.sound_load_flac(file) })
)

// file is a decoder of libsndfile or mpg123.
type file struct {
	c      *C.sound_file
	pinner runtime.Pinner
	seeks
	next int64 // the frame that a read gives without a seek
}

func openFile(data []byte, isMP3 bool) (*file, *Sound, error) {
	f := &file{c: (*C.sound_file)(C.calloc(1, C.sizeof_sound_file))}
	f.pinner.Pin(&data[0])
	*f.c = C.sound_file{data: (*C.char)(unsafe.Pointer(&data[0])), size: C.int64_t(len(data)), is_mp3: C.bool(isMP3)}
	if err := damage(C.sound_open(f.c)); err != nil {
		f.Close()
		return nil, nil, err
	}
	return f, &Sound{Rate: int(f.c.rate), Channels: int(f.c.channels), Frames: int64(f.c.frames), decoder: f}, nil
}

func damage(message *C.char) error {
	if message == nil {
		return nil
	}
	return fmt.Errorf("the file is cut short or damaged: %s", strings.TrimSuffix(strings.TrimPrefix(C.GoString(message), "Error : "), "."))
}

func openSndfile(data []byte, how seeks) (*Sound, error) {
	err, isFLAC := LoadDecoder(), how.end > 0
	if err == nil && isFLAC {
		err = loadFLAC()
	}
	if err != nil {
		return nil, err
	}
	f, s, err := openFile(data, false)
	if err != nil {
		return nil, err
	}
	f.seeks = how
	if isFLAC {
		f.c.frames, s.Frames = C.int64_t(how.end), how.end-how.first
	}
	if s.Frames < 0 || s.Frames == math.MaxInt64 {
		f.Close()
		return nil, errors.New("the file is cut short or damaged: its length cannot be found")
	}
	return s, nil
}

// openMP3 calls mpg123 itself. Through libsndfile it would print warnings, and end a file that does not state its length
// at a guess.
func openMP3(data []byte) (*Sound, error) {
	if err := loadMP3(); err != nil {
		return nil, err
	}
	data, err := container.Check(container.MP3, data)
	if err != nil {
		return nil, err
	}
	f, s, err := openFile(data, true)
	if err != nil {
		return nil, err
	}
	// Where frames are lacking, mpg123 stops trimming the encoder's padding, so the count may even rise.
	const granule = 576
	if surplus := f.c.frames - f.c.stated_frames; container.CountsItsFrames(data) && (surplus < 0 || surplus%granule != 0) {
		f.Close()
		return nil, errors.New("the MP3 file is cut short or damaged: some of its frames are missing")
	}
	return s, nil
}

func floats(values []float32) *C.float { return (*C.float)(unsafe.SliceData(values)) }

func (f *file) Read(dst []float32, first int64) (int, error) {
	cannotSeek := !bool(f.c.can_seek) // GSM and some kinds of ADPCM depend on all that came before
	from := first                     // where decoding begins
	if f.isVorbis {
		from = min(first, f.latest)
	} else if cannotSeek {
		from = 0
	}
	if f.next >= from && f.next <= first {
		from = f.next
	} else if f.next > 0 && (f.isVorbis || cannotSeek) {
		C.sound_close(f.c)
		f.c.at, f.next = 0, 0
		if err := damage(C.sound_open(f.c)); err != nil {
			return 0, err
		}
	}
	for ; from < first; from = f.next {
		if got, err := f.readFrom(dst[:min(len(dst), int(first-from)*int(f.c.channels))], from); got == 0 {
			return 0, err
		}
	}
	return f.readFrom(dst, first)
}

func (f *file) readFrom(dst []float32, first int64) (int, error) {
	frames, seekTo := C.int64_t(len(dst)/int(f.c.channels)), C.int64_t(f.first+first)
	if first == f.next {
		seekTo = -1
	}
	if err := damage(C.sound_read(f.c, seekTo, floats(dst), &frames)); err != nil {
		return 0, err
	}
	f.next = first + int64(frames)
	return int(frames), nil
}

func (f *file) Close() {
	C.sound_close(f.c)
	f.c.data = nil
	C.free(unsafe.Pointer(f.c))
	f.pinner.Unpin()
}

// Resample fills dst with the start of src at another rate, as soxr does at its default quality, HQ. Only the ratio of
// the rates counts.
func Resample(dst, src []float32, channels int, from, to int64) error {
	if err := LoadResampler(); err != nil {
		return err
	}
	frames := C.size_t(len(dst) / channels)
	if message := C.sound_resample(C.double(from), C.double(to), C.int(channels), floats(src), C.size_t(len(src)/channels), floats(dst), &frames); message != nil {
		return fmt.Errorf("resampling: %s", C.GoString(message))
	}
	clear(dst[int(frames)*channels:]) // one frame at most, where soxr rounds a half down
	return nil
}

// WriteFLAC rounds values to 16 or 24 bits, and clips them.
func WriteFLAC(path string, values []float32, channels, rate, bits int) error {
	if err := LoadDecoder(); err != nil {
		return err
	}
	samples, scale := make([]C.int32_t, len(values)), float64(int(1)<<(bits-1))
	for i, value := range values {
		samples[i] = C.int32_t(min(max(math.RoundToEven(float64(value)*scale), -scale), scale-1)) << (32 - bits)
	}
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	if !C.sound_write_flac(name, &samples[0], C.int64_t(len(samples)/channels), C.int(channels), C.int(rate), C.int(bits)) {
		return fmt.Errorf("%s cannot be written (is its disk full?)", path)
	}
	return nil
}
