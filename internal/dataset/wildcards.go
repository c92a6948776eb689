package dataset

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/store"
)

// wildcards is a location with * or ** in it. The first stands for any part of one name, and the second for any part of a
// path. Neither matches a hidden name.
type wildcards struct {
	base     string   // the location of the folder above the first wildcard
	segments []string // the rest, cut at its slashes
	whole    *regexp.Regexp
	isFolder bool // the location is a folder, and has no wildcard itself
}

// parseWildcards finds none in a web URL, which cannot be listed, or in a local name that exists as it is.
func parseWildcards(location string) (_ wildcards, found bool) {
	if isWebURL(location) {
		return wildcards{}, false
	}
	for start := 0; strings.Contains(location[start:], "*"); {
		segment, _, _ := strings.Cut(location[start:], "/")
		if strings.Contains(segment, "*") {
			if _, err := os.Lstat(strings.TrimPrefix(location[:start]+segment, "file://")); err != nil {
				return wildcards{cmp.Or(location[:start], "./"), strings.Split(location[start:], "/"), compileWildcards(location[start:]), false}, true
			}
		}
		start = min(start+len(segment)+1, len(location))
	}
	return wildcards{}, false
}

func compileWildcards(pattern string) *regexp.Regexp {
	translate := strings.NewReplacer(`/\*\*/`, `/(?:.*/)?`, `\*\*`, `.*`, `\*`, `[^/]*`)
	return regexp.MustCompile(`(?s)^` + translate.Replace(regexp.QuoteMeta("/"+strings.ToValidUTF8(pattern, "\uFFFD"))) + `$`)
}

// matches takes a path under the base.
func (w wildcards) matches(file string) bool {
	return !strings.Contains("/"+file, "/.") && w.whole.MatchString("/"+file)
}

func (w wildcards) url(base Place) string { return base.URL(strings.Join(w.segments, "/")) }

// search returns the base folder, and the files that match by their paths under it. It fails if there are none.
func (w wildcards) search(ctx context.Context, stores *Stores) (Place, map[string]store.Object, error) {
	if strings.HasSuffix(w.base, "://") {
		return Place{}, nil, fmt.Errorf("%s: a wildcard cannot stand in the name of a bucket", w.base)
	}
	base, err := stores.Folder(ctx, w.base)
	if err != nil {
		return Place{}, nil, err
	}
	s := search{wildcards: w, top: base, found: map[string]store.Object{}}
	if err = s.visit(ctx, "", w.segments, nil); err == nil && len(s.found) == 0 {
		err = fmt.Errorf("%s: no file matches (* stays within one name, and ** goes through folders)", w.url(base))
	}
	return base, s.found, err
}

type search struct {
	wildcards
	top   Place
	found map[string]store.Object
}

// visit searches a folder, whose path is empty or ends in a slash, for the segments that are left. It lists only the folders
// that can hold a match. above has the real paths of the local folders that lead to it.
func (s search) visit(ctx context.Context, dir string, segments, above []string) error {
	place, isDeep := s.top.below(dir), strings.Contains(segments[0], "**")
	if isDeep && place.IsRemote() {
		for object, err := range place.Tree(ctx) {
			if err != nil {
				return fmt.Errorf("%s: %w", place.URL(""), err)
			}
			if err := s.add(strings.TrimPrefix(object.Name, s.top.Dir+"/"), object); err != nil {
				return err
			}
		}
		return nil
	}
	if isDeep {
		resolved, _ := filepath.EvalSymlinks(place.URL("")) // a folder that is missing or cannot be read is met below
		if slices.Contains(above, resolved) {
			return nil // a link leads back up
		}
		above = append(above, resolved)
	}
	if isDeep || len(segments) == 1 || !place.IsRemote() { // this also reports a local folder that cannot be read
		files, _, err := place.Files(ctx, "", math.MaxInt)
		for name, object := range files {
			if err == nil {
				err = s.add(dir+name, object)
			}
		}
		if err != nil || (!isDeep && len(segments) == 1) {
			return err
		}
	}
	folders, err := place.subfolders(ctx, math.MaxInt)
	if err != nil {
		return fmt.Errorf("%s: %w", place.URL(""), err)
	}
	if !isDeep {
		wanted := compileWildcards(segments[0])
		folders, segments = slices.DeleteFunc(folders, func(name string) bool { return !wanted.MatchString("/" + name) }), segments[1:]
	}
	for _, folder := range folders {
		if err := s.visit(ctx, dir+folder+"/", segments, above); err != nil {
			return err
		}
	}
	return nil
}

func (s search) add(file string, object store.Object) error {
	if s.matches(file) && !strings.HasSuffix(object.Name, "/") {
		s.found[file] = object
	}
	if len(s.found) > MaxPatternNames {
		return errPatternTooLarge
	}
	return nil
}

// Expand lists the locations that a source names, with each wildcard replaced by the files that it matches.
// check, unless nil, sees the files of each wildcard, by their paths under a folder.
func (s *Stores) Expand(ctx context.Context, source string, check func(folder string, files []string) error) (locations []string, err error) {
	items, err := Expand(source)
	for _, item := range items {
		pattern, ok := parseWildcards(item)
		if !ok {
			locations = append(locations, item)
			continue
		}
		base, found, err := pattern.search(ctx, s)
		files := slices.Sorted(maps.Keys(found))
		if err == nil && check != nil {
			err = check(base.URL(""), files)
		}
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			locations = append(locations, pattern.base+file)
		}
		if len(locations) > MaxPatternNames {
			return nil, errPatternTooLarge
		}
	}
	return locations, err
}
