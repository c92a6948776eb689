package videos

import (
	"bytes"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

// These are inputs for the ffmpeg command. No part of the sound is like another, and its pauses make Vorbis use short blocks.
const (
	Tone   = "-f lavfi -i aevalsrc='sin(2000*t+300*t*t)/2*gt(mod(t,0.7),0.1)|sin(900*t+40*t*t)/2':s=48000"
	Scenes = "-f lavfi -i testsrc2=128x96:r=25"
)

// Folder is where a test runs the ffmpeg command.
type Folder struct {
	t   testing.TB
	dir string
}

// NewFolder skips the test where FFmpeg is missing.
func NewFolder(t testing.TB) *Folder {
	t.Helper()
	_, err := ffmpeg.Release()
	if err == nil {
		_, err = exec.LookPath("ffmpeg")
	}
	if err != nil {
		check.Missing(t, "FFmpeg ("+err.Error()+")")
	}
	return &Folder{t, t.TempDir()}
}

// Run returns the command's output, and its complaints.
func (f *Folder) Run(arguments string) (output []byte, complaints string) {
	var log bytes.Buffer
	cmd := exec.Command("ffmpeg", strings.Fields("-nostdin -y -v error "+arguments)...)
	cmd.Dir, cmd.Stderr = f.dir, &log
	output, err := cmd.Output()
	if err != nil {
		log.WriteString(err.Error())
	}
	return output, log.String()
}

// Make returns the file that the last argument names. Arguments that end in "- NAME" have it written through a pipe.
func (f *Folder) Make(arguments string) []byte {
	f.t.Helper()
	before, name, isPiped := strings.Cut(arguments, " - ")
	if isPiped {
		arguments = before + " -"
	} else {
		name = arguments[strings.LastIndexByte(arguments, ' ')+1:]
	}
	output, complaints := f.Run(arguments)
	check.True(f.t, !strings.Contains(complaints, "exit status"), "ffmpeg %s: %s", arguments, complaints)
	if isPiped {
		return f.Put(name, output)
	}
	data, err := os.ReadFile(filepath.Join(f.dir, name))
	check.NoError(f.t, err)
	return data
}

// Put saves a file for later commands, and returns it.
func (f *Folder) Put(name string, data []byte) []byte {
	check.NoError(f.t, os.WriteFile(filepath.Join(f.dir, name), data, 0o600))
	return data
}

// Sound is what the command decodes from a file, with its channels side by side.
func (f *Folder) Sound(name, options string) []float32 {
	output, complaints := f.Run("-i " + name + " " + options + " -f f32le -")
	check.True(f.t, len(output) > 0, "ffmpeg reads no sound from %s: %s", name, complaints)
	values := make([]float32, len(output)/4)
	_, err := binary.Decode(output, binary.LittleEndian, values)
	check.NoError(f.t, err)
	return values
}

// Frames is each frame that the command decodes from a file, after the filters, in RGB.
func (f *Folder) Frames(name, filters string) []byte {
	output, complaints := f.Run("-i " + name + " -vf " + filters + ",setpts=N/25/TB -r 25 -pix_fmt rgb24 -f rawvideo -")
	check.True(f.t, len(output) > 0, "ffmpeg reads no frames from %s: %s", name, complaints)
	return output
}
