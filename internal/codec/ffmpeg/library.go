//go:build cgo

package ffmpeg

/*
#cgo linux LDFLAGS: -ldl
#include "library.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"github.com/shardctl/shardctl/internal/codec/libfiles"
)

// Release loads FFmpeg and names its version. Its error is libfiles.ErrMissing.
func Release() (string, error) { return load() }

var load = sync.OnceValues(func() (string, error) {
	var majors []string
	for _, release := range releases {
		majors = append(majors, strconv.Itoa(release.avformat))
	}
	files := slices.DeleteFunc(libfiles.For("libavformat", majors...), func(string) bool { return strconv.IntSize != 64 })
	var reason error
	for _, file := range files {
		err := loadFrom(file)
		if err == nil {
			return "FFmpeg " + C.GoString(C.ff_av_version_info()), nil
		}
		if isAbsent := strings.HasPrefix(err.Error(), file+": cannot open"); !isAbsent || len(files) == 1 {
			reason = cmp.Or(reason, err)
		}
	}
	return "", fmt.Errorf("%w: videos and M4A sound need FFmpeg's libraries, of version 4.4, 5.1, 6.1, 7, 8 or 9: %w (install the package ffmpeg with apt, conda or brew; SHARDCTL_LIBAVFORMAT names a libavformat that lies elsewhere)",
		libfiles.ErrMissing, cmp.Or(reason, errors.New("libavformat was not found")))
})

func loadFrom(file string) error {
	if reason := C.shardctl_ffmpeg_load_avformat(text(file)); reason != nil {
		return errors.New(C.GoString(reason))
	}
	version := int(C.ff_avformat_version())
	var err error
	if at, err = layoutFor(version>>16, version>>8&0xff); err != nil {
		return err
	}
	// libswscale must be of the same build, so it is looked for beside libavformat.
	scale := filepath.Base(libfiles.For("libswscale", strconv.Itoa(at.swscale))[0])
	if reason := C.shardctl_ffmpeg_load_swscale(text(filepath.Join(filepath.Dir(C.GoString(C.shardctl_ffmpeg_path())), scale))); reason != nil {
		return errors.New(C.GoString(reason))
	}
	return nil
}

func layoutFor(major, minor int) (layout, error) {
	for _, release := range releases {
		if release.avformat == major && minor >= release.oldestMinor {
			return release.layout, nil
		}
	}
	return layout{}, fmt.Errorf("libavformat %d.%d is of another version", major, minor)
}

// text is a C string that lasts for one call.
func text(s string) *C.char { return (*C.char)(unsafe.Pointer(&append([]byte(s), 0)[0])) }

// failure is nil unless FFmpeg's result is an error code.
func failure(doing string, code C.int) error {
	if code >= 0 {
		return nil
	}
	var reason [128]C.char
	C.ff_av_strerror(code, &reason[0], C.size_t(len(reason)))
	return fmt.Errorf("%s: %s", doing, C.GoString(&reason[0]))
}
