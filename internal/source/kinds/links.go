package kinds

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"sort"
	"strings"

	"github.com/shardctl/shardctl/internal/source"
)

// addSymlink notes a link in an archive.
func (l *listing) addSymlink(name, target string) {
	if !path.IsAbs(target) {
		target = path.Join(path.Dir(name), target)
	}
	l.links[name] = target
}

// addMembers adds an archive's files, and what its links lead to. A link to a folder gives the files in it, and
// follows no further link to a folder, so that no loop is followed.
func (l *listing) addMembers(members []source.File) error {
	const maxLinkedFiles = 1 << 24
	members, toFolders := l.followToFiles(members)
	for _, name := range toFolders {
		target := l.targetOf(name)
		if target == "" || target == "." || strings.HasPrefix(name, target+"/") {
			continue
		}
		inside := between(members, target+"/", target+"0") // 0 follows the slash
		if len(inside) == 0 && !l.folders[target] {
			return fmt.Errorf("%s is a link to %s, which is not in the archive", name, target)
		}
		if len(l.files)+len(inside) > maxLinkedFiles {
			return fmt.Errorf("its links lead to more than the limit of %d files", maxLinkedFiles)
		}
		for _, f := range inside {
			f.Path = name + f.Path[len(target):]
			l.add(f)
		}
	}
	for _, f := range members {
		l.add(f)
	}
	return nil
}

// followToFiles returns the members with the links to them, sorted, and the names of the other links.
func (l *listing) followToFiles(members []source.File) (files []source.File, others []string) {
	if len(l.links) == 0 {
		return members, nil
	}
	byPath := func(a, b source.File) int { return strings.Compare(a.Path, b.Path) }
	slices.SortFunc(members, byPath)
	files = members
	for _, name := range slices.Sorted(maps.Keys(l.links)) {
		target := l.targetOf(name)
		if found := between(members, target, target+"\x00"); len(found) > 0 {
			files = append(files, source.File{Path: name, Size: found[0].Size, Stamp: found[0].Stamp})
		} else if !l.leavesOut(name) {
			others = append(others, name)
		}
	}
	slices.SortFunc(files, byPath)
	return files, others
}

// targetOf follows links to links. It is empty where they go round.
func (l *listing) targetOf(name string) string {
	const maxHops = 40
	for range maxHops {
		target, isLink := l.links[name]
		if !isLink {
			return name
		}
		name = target
	}
	return ""
}

// between returns the sorted files whose paths run from one name up to another.
func between(files []source.File, from, to string) []source.File {
	first := func(name string) int {
		return sort.Search(len(files), func(i int) bool { return files[i].Path >= name })
	}
	return files[first(from):first(to)]
}
