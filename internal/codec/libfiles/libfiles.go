// Package libfiles names the files in which to look for a C library that is loaded at run time.
package libfiles

import (
	"errors"
	"os"
	"runtime"
	"strings"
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
