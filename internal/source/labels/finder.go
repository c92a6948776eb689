package labels

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/shardctl/shardctl/internal/dataset/naming"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/source/filename"
)

const noSample = -1

var (
	absolutePath = regexp.MustCompile(`^(/|~/|[a-zA-Z][a-zA-Z0-9]*:/)`)
	splitWord    = regexp.MustCompile(`(?i)(?:^|[^a-z])(train|test|val|dev)(?:ing|id|idation)?(?:[^a-z]|$)`)
	// otherMedia are the endings of sound and video files, which like pictures are converted and keep their stems.
	otherMedia = []string{"wav", "flac", "mp3", "ogg", "opus", "m4a", "mp4", "avi", "mov", "mkv", "webm", "dcm", "heic"}
)

// finder finds the sample that a label's path or stem means.
type finder struct {
	filename.Groups
	// Each holds up to two samples for a name: by their whole keys, and by those without their first folders.
	byKey, byTail map[string][2]int32

	roots   []string // the paths by which the source's folder is known
	isGiven bool     // roots is the user's word, so nothing is guessed
	folders map[string]folderFit
}

// folderFit says how the folders that a path has before a file's own compare with where the source is.
type folderFit int

const (
	agrees      folderFit = iota
	mayBeMoved            // an absolute path of another machine
	contradicts           // such as train/ for a source in test/
)

// match is what a name means.
type match struct {
	sample, other  int  // other is a second sample that fits as well
	hasEnding      bool // the name is that of a file, and not only a stem
	hasOtherEnding bool // such as a.png for a.jpg

	folder string // what the name has before the file's own path
	fit    folderFit
}

func newFinder(samples filename.Groups, roots []string, isGiven bool) *finder {
	f := &finder{Groups: samples, byKey: make(map[string][2]int32, samples.Count()), byTail: map[string][2]int32{}, isGiven: isGiven, folders: map[string]folderFit{}}
	for _, root := range roots {
		f.roots = append(f.roots, "/"+naming.MemberPath(plainPath(root)))
	}
	note := func(names map[string][2]int32, name string, i int) {
		if known, isKnown := names[name]; isKnown {
			names[name] = [2]int32{known[0], int32(i)}
		} else {
			names[name] = [2]int32{int32(i), noSample}
		}
	}
	for i := range samples.Count() {
		key := norm.NFC.String(samples.At(i)[0].Key)
		note(f.byKey, key, i)
		for _, tail, more := strings.Cut(key, "/"); more; _, tail, more = strings.Cut(tail, "/") {
			note(f.byTail, tail, i)
		}
	}
	return f
}

func plainPath(name string) string {
	return strings.ReplaceAll(norm.NFC.String(strings.TrimSpace(name)), `\`, "/")
}

// find takes the whole name first. Then the name may lack the file's first folders, or have more of them.
func (f *finder) find(name string) match {
	name = plainPath(name)
	clean := naming.MemberPath(name)
	m := f.lookUp(f.byKey, clean)
	if m.sample == noSample {
		m = f.lookUp(f.byTail, clean)
	}
	for _, tail, more := strings.Cut(clean, "/"); more && m.sample == noSample; _, tail, more = strings.Cut(tail, "/") {
		found := f.lookUp(f.byKey, tail)
		if found.sample == noSample {
			continue
		}
		found.folder = clean[:len(clean)-len(tail)-1]
		found.fit = f.fitOf(found.folder, absolutePath.MatchString(name))
		if found.fit == contradicts {
			found.sample = noSample
		}
		m = found
	}
	return m
}

// fitOf takes an absolute path for the source's former place only if nothing speaks against that: no such folder is
// here, and it names no split that the source's path lacks.
func (f *finder) fitOf(folder string, isAbsolute bool) folderFit {
	if slices.ContainsFunc(f.roots, func(root string) bool { return strings.HasSuffix(root, "/"+folder) }) {
		return agrees
	}
	if !isAbsolute || f.isGiven {
		return contradicts
	}
	fit, isKnown := f.folders[folder]
	if isKnown {
		return fit
	}
	fit = mayBeMoved
	ours := splitsIn(f.roots[0])
	if slices.ContainsFunc(splitsIn(folder), func(split string) bool { return !slices.Contains(ours, split) }) {
		fit = contradicts
	}
	if there, err := os.Stat("/" + folder); err == nil {
		fit = contradicts
		if here, _ := os.Stat(f.roots[0]); os.SameFile(here, there) {
			fit = agrees
		}
	}
	f.folders[folder] = fit
	return fit
}

func splitsIn(path string) (splits []string) {
	for folder := range strings.SplitSeq(path, "/") {
		if found := splitWord.FindStringSubmatch(folder); found != nil {
			splits = append(splits, strings.ToLower(found[1]))
		}
	}
	return splits
}

// lookUp takes a name for that of one of a sample's files, else for a stem, and last for a file that was converted.
func (f *finder) lookUp(names map[string][2]int32, name string) match {
	having := func(stem string, isField func(string) bool) (match, bool) {
		has := func(i int32) bool {
			return i != noSample && slices.ContainsFunc(f.At(int(i)), func(file filename.File) bool { return isField(file.Field) })
		}
		samples, isKnown := names[naming.KeyOf(stem)]
		return match{sample: int(samples[0]), other: int(samples[1])}, isKnown && (has(samples[0]) || has(samples[1]))
	}
	for stem, ending := naming.CutLast(name); ending != ""; stem, ending = naming.CutLast(stem) {
		wanted := naming.FieldName(name[len(stem)+1:])
		if m, isFound := having(stem, func(field string) bool { return field == wanted }); isFound {
			m.hasEnding = true
			return m
		}
	}
	stem, ending := naming.CutLast(name)
	isMedia := isMediaField(strings.ToLower(ending))
	if m, isFound := having(name, func(string) bool { return true }); isFound {
		m.hasEnding = isMedia // as a.jpg is for the key a_jpg
		return m
	}
	if m, isFound := having(stem, isMediaField); isFound && isMedia {
		m.hasEnding, m.hasOtherEnding = true, true
		return m
	}
	return match{sample: noSample, other: noSample}
}

func isMediaField(field string) bool {
	return decode.IsImageField(field) || slices.Contains(otherMedia, field)
}
