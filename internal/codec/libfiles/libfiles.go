// Package libfiles looks for the files of C libraries that are loaded at run time.
package libfiles

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"unsafe"
)

// ErrMissing means that a library cannot be loaded, which is no fault of a sample.
var ErrMissing = errors.New("a library is missing")

// For lists a library's files for these ABI versions, or else the one that the variable SHARDCTL_<NAME> names.
func For(name string, versions ...string) (files []string) {
	if chosen := os.Getenv("SHARDCTL_" + strings.ToUpper(name)); chosen != "" {
		return []string{chosen}
	}
	for _, version := range versions {
		if runtime.GOOS == "darwin" {
			files = append(files, "/opt/homebrew/lib/"+name+"."+version+".dylib", "/usr/local/lib/"+name+"."+version+".dylib")
		} else {
			files = append(files, name+".so."+version)
		}
	}
	return files
}

// Load calls load with each of those files, as a C string that lasts for the call, until its result is not zero or nil.
// It returns that result. Char stands for C.char, which is another type in each package.
func Load[Char ~int8 | ~uint8, Result comparable](name string, versions []string, load func(file *Char) Result) Result {
	var failed Result
	for _, file := range For(name, versions...) {
		result := load((*Char)(unsafe.Pointer(unsafe.StringData(file + "\x00"))))
		if result != failed {
			return result
		}
	}
	return failed
}
