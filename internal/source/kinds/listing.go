package kinds

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
)

// listing gathers a tree's files, in any order.
type listing struct {
	files     []filename.File
	folders   map[string]bool // those that may be empty
	leftOut   map[string]bool
	isArchive bool
	links     map[string]string // in an archive: from each to the path of its target
}

func newListing() *listing {
	return &listing{folders: map[string]bool{}, leftOut: map[string]bool{}, links: map[string]string{}}
}

// leavesOut notes a path that is clutter or lies in it. A folder counts once.
func (l *listing) leavesOut(name string) bool {
	end := -1
	for part := range strings.SplitSeq(name, "/") {
		end += 1 + len(part)
		if filename.IsClutter(part) {
			l.leftOut[name[:end]] = true
			return true
		}
	}
	return false
}

func (l *listing) add(f source.File) {
	switch {
	case l.leavesOut(f.Path):
	case len(path.Ext(f.Path)) < 2:
		l.leftOut[f.Path] = true
	default:
		l.files = append(l.files, filename.File{File: f})
	}
}

func (l *listing) addFolder(name string) {
	if name != "" && !l.leavesOut(name) {
		l.folders[name] = true
	}
}

// forget takes out the files that describe the others.
func (l *listing) forget(paths ...string) {
	l.files = slices.DeleteFunc(l.files, func(f filename.File) bool { return slices.Contains(paths, f.Path) })
}

func (l *listing) paths(isWanted func(string) bool) (paths []string) {
	for _, f := range l.files {
		if isWanted(f.Path) {
			paths = append(paths, f.Path)
		}
	}
	slices.Sort(paths)
	return paths
}

// readWhole goes on to the end, where a checksum is checked and a connection is freed for the next request.
func readWhole(r io.Reader, data []byte) error {
	if _, err := io.ReadFull(r, data); err != nil {
		return err
	}
	extra, err := io.Copy(io.Discard, io.LimitReader(r, 1))
	if extra > 0 {
		return fmt.Errorf("it is longer than the %d bytes that were listed", len(data))
	}
	return err
}
