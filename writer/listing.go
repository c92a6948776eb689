package writer

import (
	"context"
	"path"
	"slices"
	"strings"
)

// tree is loose files: in a folder, a bucket or an archive.
type tree interface {
	// read fills data with a file that was listed, or fails if it has changed. Calls may overlap.
	read(ctx context.Context, f file, data []byte) error
}

type file struct {
	path  string // from the tree's root
	size  int64
	stamp uint64 // by which the tree finds the file, or knows that it has changed
}

// listing gathers a tree's files, in any order.
type listing struct {
	files     []namedFile
	folders   map[string]bool // those that may be empty
	leftOut   map[string]bool
	isArchive bool
	links     map[string]string // in an archive: from each to the path of its target
}

// clutter is what desktops, NAS boxes and tools leave among people's files.
var clutter = []string{
	"Thumbs.db", "ehthumbs.db", "desktop.ini", "__MACOSX", "__pycache__", "@eaDir", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot",
	"$RECYCLE.BIN", "System Volume Information", "lost+found",
}

func isClutter(name string) bool {
	// A file that is copied out of Windows brings its streams along as files, such as a.jpg:Zone.Identifier.
	return strings.HasPrefix(name, ".") || strings.HasSuffix(name, "Zone.Identifier") || strings.HasSuffix(name, ":com.dropbox.attrs") ||
		slices.ContainsFunc(clutter, func(known string) bool { return len(known) == len(name) && strings.EqualFold(known, name) })
}

func put[V any](set *map[string]V, name string, value V) {
	if *set == nil {
		*set = map[string]V{}
	}
	(*set)[name] = value
}

// leavesOut notes a path that is clutter or lies in it. A folder counts once.
func (l *listing) leavesOut(name string) bool {
	end := -1
	for part := range strings.SplitSeq(name, "/") {
		if end += 1 + len(part); isClutter(part) {
			put(&l.leftOut, name[:end], true)
			return true
		}
	}
	return false
}

func (l *listing) add(f file) {
	switch {
	case l.leavesOut(f.path):
	case len(path.Ext(f.path)) < 2:
		put(&l.leftOut, f.path, true)
	default:
		l.files = append(l.files, namedFile{file: f})
	}
}

func (l *listing) addFolder(name string) {
	if name != "" && !l.leavesOut(name) {
		put(&l.folders, name, true)
	}
}

// forget takes out the files that describe the others.
func (l *listing) forget(paths ...string) {
	l.files = slices.DeleteFunc(l.files, func(f namedFile) bool { return slices.Contains(paths, f.path) })
}

func (l *listing) paths(isWanted func(string) bool) (paths []string) {
	for _, f := range l.files {
		if isWanted(f.path) {
			paths = append(paths, f.path)
		}
	}
	slices.Sort(paths)
	return paths
}
