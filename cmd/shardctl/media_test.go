//go:build cgo

package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/testkit/browser"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/videos"
)

// mediaFiles has 0.537 s of FLAC, a turned video of 1.6 s, one with 6 s of sound, 5 s of M4A, and a cut video.
func mediaFiles(t *testing.T) string {
	if sound.LoadDecoder() != nil {
		check.Missing(t, "libsndfile")
	}
	made := videos.All(t)
	voice, err := os.ReadFile(check.Root("reader/testdata/whisper/voice.flac"))
	check.NoError(t, err)
	return fixture.Files{
		"a.flac": voice, "b.mp4": made["turned-90-False.mp4"].Data, "c.mkv": made["h264.mkv"].Data,
		"d.m4a": made["sound.m4a"].Data, "e.mp4": made["h264.mp4"].Data[:5000],
	}.Write(t)
}

func printed(t *testing.T, args ...string) string {
	output, err := exec.Command("shardctl", args...).Output()
	check.NoError(t, err)
	return string(output)
}

func keysWhere(t *testing.T, source, test string) (keys string) {
	for line := range strings.Lines(printed(t, "ls", source, "--where", test)) {
		keys += line[:1]
	}
	return keys
}

func TestSoundAndVideoHaveColumnsAndAPage(t *testing.T) {
	packed, page := t.TempDir(), filepath.Join(t.TempDir(), "page.html")
	shardctl(t, "pack", mediaFiles(t), packed, "--no-shuffle")
	for _, again := range []string{"", "columns", "index"} {
		if again != "" {
			check.NoError(t, os.RemoveAll(filepath.Join(packed, ".shardctl/columns")))
			shardctl(t, again, packed)
		}
		for test, want := range map[string]string{
			"seconds == 0.537": "a", "abs(seconds - 1.6) < 0.001": "bc", "abs(seconds - 5.01) < 0.03": "d",
			"width == 64 and height == 100": "b", "width == 100 and height == 64": "c", "not (seconds > 0)": "e",
		} {
			check.Equal(t, test+": "+keysWhere(t, packed, test), test+": "+want)
		}
	}
	for flag, measured := range map[string]bool{"--again=false": false, "--again": true} {
		check.Equal(t, strings.Contains(printed(t, "columns", packed, flag), "measured 1 shard"), measured)
	}
	for test, seconds := range map[string]float64{"": 8.747, "width > 0": 3.2} {
		var summary struct{ Hours float64 }
		check.NoError(t, json.Unmarshal([]byte(printed(t, "info", packed, "--json", "--where", test)), &summary))
		check.True(t, math.Abs(3600*summary.Hours-seconds) < 0.03, "%v hours where %q", summary.Hours, test)
	}

	shardctl(t, "view", packed, "--out", page)
	seen := browser.Open(t, page, ".film .small", ".card .bad")
	times := []string{"0.20 s", "0.60 s", "1.00 s", "1.40 s"}
	check.Equal(t, seen.Texts[".film .small"], slices.Concat(times, []string{"mp4: 1.60 s, 64x100, 40 frames"}, times, []string{"mkv: 1.60 s, 100x64, 40 frames"}))
	check.Equal(t, seen.Pictures, slices.Concat(slices.Repeat([][2]int{{64, 100}}, 4), slices.Repeat([][2]int{{100, 64}}, 4)))
	check.Equal(t, fmt.Sprintf("%.1f", seen.Sounds), "[0.5 6.0 5.0]")
	check.Equal(t, seen.Texts[".card .bad"], []string{"mp4 does not decode: the file is cut short"})
}

func TestColumnsThatAMissingLibraryLeftOutAreRefusedUntilMeasured(t *testing.T) {
	files, packed := mediaFiles(t), t.TempDir()
	for library, cure := range map[string]string{"SHARDCTL_LIBSNDFILE": "apt install libsndfile1", "SHARDCTL_LIBAVFORMAT": "install the package ffmpeg"} {
		without := func(args ...string) (string, error) {
			cmd := exec.Command("shardctl", args...)
			cmd.Env = append(os.Environ(), library+"="+filepath.Join(files, "none.so"))
			output, err := cmd.CombinedOutput()
			return string(output), err
		}
		output, err := without("pack", files, t.TempDir(), "--where", "seconds > 1")
		check.True(t, err != nil && strings.Contains(output, cure), "%v: %s", err, output)
		output, err = without("pack", files, packed, "--no-shuffle", "--overwrite")
		check.True(t, err == nil, "%v: %s", err, output)
		output, err = without("ls", packed, "--where", "seconds > 0")
		check.True(t, err != nil && strings.Contains(output, cure) && strings.Contains(output, "shardctl columns SRC"), "%v: %s", err, output)
		output, err = without("columns", packed)
		check.True(t, err == nil && strings.Contains(output, cure), "%v: %s", err, output)
		check.Equal(t, keysWhere(t, packed, "flac.bytes > 0"), "a")
		shardctl(t, "columns", packed)
		check.Equal(t, keysWhere(t, packed, "seconds > 0"), "abcd")
	}
}
