// Package corpus finds the picture files that tests decode: real photos, and small ones of every format and kind.
package corpus

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

const folder = "internal/testkit/pictures/corpus/testdata/"

// File is the path of a file that is committed here.
func File(name string) string { return check.Root(folder + name) }

// Glob fails where no file matches.
func Glob(t testing.TB, pattern ...string) []string {
	files, err := filepath.Glob(filepath.Join(pattern...))
	check.True(t, err == nil && len(files) > 0, "no files are %s: %v", pattern, err)
	return files
}

// Read returns the contents of files.
func Read(t check.T, names []string) (files [][]byte) {
	for _, name := range names {
		data, err := os.ReadFile(name)
		check.NoError(t, err)
		files = append(files, data)
	}
	return files
}

// Photos lists the real photos.
func Photos(t testing.TB) []string { return Glob(t, check.SharedData(t, "photos"), "*.JPEG") }

var kindsDir string

// Kind is the path of a file that kinds.py wrote, once for all tests.
func Kind(t testing.TB, name string) string {
	if kindsDir == "" {
		dir := filepath.Join(os.Getenv("SHARDCTL_CACHE"), "kinds") // check.Main removes it
		check.NoError(t, os.MkdirAll(dir, 0o777))
		check.Python(t, folder+"kinds.py", dir)
		kindsDir = dir
	}
	return filepath.Join(kindsDir, name)
}

// Kinds lists a file of every kind. Some need the C libraries.
func Kinds(t testing.TB) []string {
	return append(Glob(t, Kind(t, "*")), Glob(t, File("cjpeg"), "*.jpg")...)
}

// NeedTimm is for tests that compare with timm and torchvision.
func NeedTimm(t testing.TB) {
	if exec.Command("python3", "-c", "import importlib.util as u; assert u.find_spec('timm')").Run() != nil {
		check.Missing(t, "python3 with timm and torchvision")
	}
}
