//go:build cgo

package ffmpeg

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestMain(m *testing.M) { check.Main(m) }

// SHARDCTL_TEST_FFMPEG_HEADERS lists include folders, as PATH does. scripts/check-ffmpeg gives it one for each version.
func TestLayoutsAreThoseOfTheHeaders(t *testing.T) {
	folders := filepath.SplitList(os.Getenv("SHARDCTL_TEST_FFMPEG_HEADERS"))
	if len(folders) == 0 {
		t.Skip("scripts/check-ffmpeg runs this")
	}
	var printed []string
	for _, folder := range folders {
		_, err := os.Stat(filepath.Join(folder, "libavformat"))
		check.NoError(t, err)
		program := filepath.Join(t.TempDir(), "layout")
		output, err := exec.Command("cc", "-w", "-I", folder, "-o", program, "testdata/layout.c").CombinedOutput()
		check.True(t, err == nil, "%s: %s", folder, output)
		output, err = exec.Command(program).Output()
		check.NoError(t, err)
		printed = append(printed, string(output))
	}
	for _, release := range releases {
		all, row := strings.Join(printed, "\n"), fmt.Sprintf("%+v", release.layout)
		check.True(t, strings.Contains(all, row), "no headers give\n%s\nbut\n%s", row, all)
	}
}

func TestUncheckedVersionsAreRefused(t *testing.T) {
	for _, version := range [][2]int{{57, 83}, {58, 29}, {59, 16}, {60, 3}, {64, 0}} {
		_, err := layoutFor(version[0], version[1])
		check.ErrorContains(t, err, fmt.Sprint("libavformat ", version[0], ".", version[1]))
	}
}
