// Package filename groups loose files into samples, and gives each its key and field.
package filename

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/shardctl/shardctl/internal/dataset/naming"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// File is a file with the key and field that it gets.
type File struct {
	source.File
	Key, Field string
}

// Groups is files in order of key and field, so that those of a sample lie together.
type Groups struct {
	Files  []File
	starts []int32 // of each sample, and last the end
	// Compound has the double endings that were guessed to be fields.
	Compound []string
}

// Count is the number of samples.
func (g Groups) Count() int { return max(0, len(g.starts)-1) }

// At returns a sample's files.
func (g Groups) At(sample int) []File { return g.Files[g.starts[sample]:g.starts[sample+1]] }

// Append adds a sample whose files have their keys and fields already.
func (g *Groups) Append(files []File) {
	if g.starts == nil {
		g.starts = []int32{0}
	}
	g.Files = append(g.Files, files...)
	g.starts = append(g.starts, int32(len(g.Files)))
}

// stem is the path without the ending, which may be spelled otherwise than the field but has as many dots.
func (f *File) stem() string {
	stem := f.Path
	for range strings.Count(f.Field, ".") + 1 {
		stem, _ = naming.CutLast(stem)
	}
	return stem
}

// cutTwice splits 7.seg.png into 7 and seg.png. ok is false unless the inner part is a word.
func cutTwice(name string) (stem, ending string, ok bool) {
	stem, _ = naming.CutLast(name)
	stem, inner := naming.CutLast(stem)
	if inner == "" || !unicode.IsLetter(rune(inner[0])) {
		return "", "", false
	}
	return stem, strings.ToLower(name[len(stem)+1:]), true
}

// compoundEndings finds the endings such as seg.png that name a field: those that recur beside other files of their
// stem, those beside a plain file of another type, and those of a compressed file.
func compoundEndings(files []File) map[string]bool {
	siblings := map[string]int{}
	for _, f := range files {
		if stem, _, ok := cutTwice(f.Path); ok {
			siblings[stem]++
		}
	}
	if len(siblings) == 0 {
		return nil
	}
	plainEnding := map[string]string{}
	for _, f := range files {
		if stem, ending := naming.CutLast(f.Path); siblings[stem] > 0 {
			siblings[stem], plainEnding[stem] = siblings[stem]+1, strings.ToLower(ending)
		}
	}
	endings, paired := map[string]bool{}, map[string]int{}
	for _, f := range files {
		stem, ending, ok := cutTwice(f.Path)
		if !ok {
			continue
		}
		if siblings[stem] > 1 {
			paired[ending]++
		}
		_, last := naming.CutLast(ending)
		endings[ending] = endings[ending] || paired[ending] > 1 || last == "gz" || (plainEnding[stem] != "" && plainEnding[stem] != last)
	}
	return endings
}

// Group makes samples of the files that share a stem. It sorts them in place.
func Group(files []File, rule string, separate bool) (Groups, error) {
	var compound map[string]bool
	if rule == "" {
		compound = compoundEndings(files)
	}
	for i := range files {
		f := &files[i]
		_, ending, _ := cutTwice(f.Path)
		if base := path.Base(f.Path); rule == source.FirstDot {
			_, ending, _ = strings.Cut(base, ".")
		} else if !compound[ending] {
			_, ending = naming.CutLast(base)
		}
		f.Field = naming.FieldName(ending)
		f.Key = naming.KeyOf(f.stem())
	}
	sortInParallel(files, byKeyAndField)
	if separate {
		files = separatePictures(files)
		sortInParallel(files, byKeyAndField)
	}
	g := Groups{Files: files}
	for ending, isField := range compound {
		if isField {
			g.Compound = append(g.Compound, ending)
		}
	}
	slices.Sort(g.Compound)
	for i := range files {
		f, before := &files[i], &files[max(0, i-1)]
		switch {
		case i == 0 || f.Key != before.Key:
			g.starts = append(g.starts, int32(i))
		case f.stem() != before.stem():
			return g, fmt.Errorf("%s and %s would both get the key %q, as dots in a key become underscores (rename one)", before.Path, f.Path, f.Key)
		case f.Field == before.Field:
			return g, setting.Errorf("sample %q: %w %s: both %s and %s would be it (rename one; for pictures, {separate-pictures} keeps both)", f.Key, tarshard.ErrRepeatedField, f.Field, before.Path, f.Path)
		}
	}
	g.starts = append(g.starts, int32(len(files)))
	return g, nil
}

func byKeyAndField(a, b File) int {
	if order := strings.Compare(a.Key, b.Key); order != 0 {
		return order
	}
	return cmp.Or(strings.Compare(a.Field, b.Field), strings.Compare(a.Path, b.Path))
}

// picturesIn counts the files with a plain picture ending.
func picturesIn(files []File) (count int) {
	for _, f := range files {
		if IsPlainPicture(f.Field) {
			count++
		}
	}
	return count
}

// separatePictures gives 1.jpg and 1.png the keys 1_jpg and 1_png, and each of them the stem's other files.
func separatePictures(sorted []File) (separated []File) {
	for len(sorted) > 0 {
		count := 1
		for count < len(sorted) && sorted[count].Key == sorted[0].Key {
			count++
		}
		files := sorted[:count]
		sorted = sorted[count:]
		if picturesIn(files) < 2 {
			separated = append(separated, files...)
			continue
		}
		for _, picture := range files {
			for _, f := range files {
				if IsPlainPicture(picture.Field) && (f == picture || !IsPlainPicture(f.Field)) {
					f.Key = naming.KeyOf(picture.Path)
					separated = append(separated, f)
				}
			}
		}
	}
	return separated
}

// sortInParallel splits items about a typical one, and sorts the two sides at once. The order must be total.
func sortInParallel[T any](items []T, compare func(a, b T) int) {
	const least, candidates = 1 << 15, 63
	if len(items) < least {
		slices.SortFunc(items, compare)
		return
	}
	var drawn []T
	for i := range candidates {
		drawn = append(drawn, items[i*(len(items)/candidates)])
	}
	pivot, lower := slices.SortedFunc(slices.Values(drawn), compare)[candidates/2], 0
	for i := range items {
		if compare(items[i], pivot) < 0 {
			items[i], items[lower], lower = items[lower], items[i], lower+1
		}
	}
	if lower == 0 { // equal items, which group refuses
		slices.SortFunc(items, compare)
		return
	}
	var sorting sync.WaitGroup
	sorting.Go(func() { sortInParallel(items[:lower], compare) })
	sortInParallel(items[lower:], compare)
	sorting.Wait()
}

// IsPlainPicture is true of jpg or png, and not of seg.png.
func IsPlainPicture(field string) bool {
	return !strings.Contains(field, ".") && decode.IsImageField(field)
}

// clutter is what desktops, NAS boxes and tools leave among people's files.
var clutter = []string{
	"Thumbs.db", "ehthumbs.db", "desktop.ini", "__MACOSX", "__pycache__", "@eaDir", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot",
	"$RECYCLE.BIN", "System Volume Information", "lost+found",
}

// IsClutter reports whether a file or folder is hidden, or was left by a system.
func IsClutter(name string) bool {
	// A file that is copied out of Windows brings its streams along as files, such as a.jpg:Zone.Identifier.
	return strings.HasPrefix(name, ".") || strings.HasSuffix(name, "Zone.Identifier") || strings.HasSuffix(name, ":com.dropbox.attrs") ||
		slices.ContainsFunc(clutter, func(known string) bool { return len(known) == len(name) && strings.EqualFold(known, name) })
}
