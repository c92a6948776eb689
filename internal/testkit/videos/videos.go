// Package videos gives tests small videos of every kind, with what PyAV decodes from them.
package videos

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

// File is a video or a sound file. All but Data is as PyAV has it.
type File struct {
	Data          []byte
	Times         []float64
	Width, Height int    // upright
	RGB           []byte // all the frames, upright
	Rate          int
	Sound         []byte // two channels of float32, interleaved
}

// Frame is the pixels of one frame.
func (f *File) Frame(number int) []byte {
	size := 3 * f.Width * f.Height
	return f.RGB[number*size:][:size]
}

var (
	lock  sync.Mutex
	files map[string]*File
)

// All returns the files by name. It skips the test where FFmpeg or PyAV is missing.
func All(t testing.TB) map[string]*File {
	t.Helper()
	lock.Lock()
	defer lock.Unlock()
	if files != nil {
		return files
	}
	if _, err := ffmpeg.Release(); err != nil {
		check.Missing(t, "FFmpeg ("+err.Error()+")")
	}
	if exec.Command("python3", "-c", "import av").Run() != nil {
		check.Missing(t, "python3 with PyAV")
	}
	dir, made := t.TempDir(), map[string]*File{}
	check.Python(t, "internal/testkit/videos/videos.py", dir)
	paths, _ := filepath.Glob(filepath.Join(dir, "*.json"))
	for _, path := range paths {
		read := func(suffix string) []byte {
			data, _ := os.ReadFile(strings.TrimSuffix(path, ".json") + suffix) // a file may lack frames or sound
			return data
		}
		file := &File{Data: read(""), RGB: read(".rgb"), Sound: read(".f32")}
		check.NoError(t, json.Unmarshal(read(".json"), file))
		made[strings.TrimSuffix(filepath.Base(path), ".json")] = file
	}
	check.True(t, len(made) > 0, "no videos were made")
	files = made
	return files
}

// Distance is the mean difference between two pictures, in levels.
func Distance(a, b []byte) float64 {
	sum := 0
	for i := range a {
		sum += int(max(a[i], b[i]) - min(a[i], b[i]))
	}
	return float64(sum) / float64(len(a))
}
