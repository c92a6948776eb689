package writer

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/shardctl/shardctl/tarshard"
)

// namedFile is a file with the key and field that it gets.
type namedFile struct {
	file
	key, field string
}

// groups is files in order of key and field, so that those of a sample lie together.
type groups struct {
	files  []namedFile
	starts []int32 // of each sample, and last the end
	// compound has the double endings that were guessed to be fields.
	compound []string
}

func (g groups) count() int { return len(g.starts) - 1 }

func (g groups) at(sample int) []namedFile { return g.files[g.starts[sample]:g.starts[sample+1]] }

// keyOf replaces the dots in a stem's last part, as webdataset would take what follows the first for the field.
func keyOf(stem string) string {
	if folder, base := path.Split(stem); strings.Contains(base, ".") {
		return folder + strings.ReplaceAll(base, ".", "_")
	}
	return stem
}

func fieldName(ending string) string {
	if ending = strings.ToLower(ending); ending == "jpeg" || strings.HasSuffix(ending, ".jpeg") {
		return strings.TrimSuffix(ending, "eg") + "g"
	}
	return ending
}

// stem is the path without the ending, which may be spelled otherwise than the field but has as many dots.
func (f *namedFile) stem() string {
	stem := f.path
	for range strings.Count(f.field, ".") + 1 {
		stem, _ = cutLast(stem)
	}
	return stem
}

// cutLast splits a path at the last dot of its last part. ending is empty where there is none.
func cutLast(name string) (stem, ending string) {
	extension := path.Ext(name)
	return name[:len(name)-len(extension)], strings.TrimPrefix(extension, ".")
}

// cutTwice splits 7.seg.png into 7 and seg.png. ok is false unless the inner part is a word.
func cutTwice(name string) (stem, ending string, ok bool) {
	stem, _ = cutLast(name)
	stem, inner := cutLast(stem)
	if inner == "" || !unicode.IsLetter(rune(inner[0])) {
		return "", "", false
	}
	return stem, strings.ToLower(name[len(stem)+1:]), true
}

// compoundEndings finds the endings such as seg.png that name a field: those that recur beside other files of their
// stem, those beside a plain file of another type, and those of a compressed file.
func compoundEndings(files []namedFile) map[string]bool {
	siblings := map[string]int{}
	for _, f := range files {
		if stem, _, ok := cutTwice(f.path); ok {
			siblings[stem]++
		}
	}
	if len(siblings) == 0 {
		return nil
	}
	plainEnding := map[string]string{}
	for _, f := range files {
		if stem, ending := cutLast(f.path); siblings[stem] > 0 {
			siblings[stem], plainEnding[stem] = siblings[stem]+1, strings.ToLower(ending)
		}
	}
	endings, paired := map[string]bool{}, map[string]int{}
	for _, f := range files {
		stem, ending, ok := cutTwice(f.path)
		if !ok {
			continue
		}
		if siblings[stem] > 1 {
			paired[ending]++
		}
		_, last := cutLast(ending)
		endings[ending] = endings[ending] || paired[ending] > 1 || last == "gz" || (plainEnding[stem] != "" && plainEnding[stem] != last)
	}
	return endings
}

// group makes samples of the files that share a stem. It sorts them in place.
func group(files []namedFile, rule Stem, separate bool) (groups, error) {
	var compound map[string]bool
	if rule == "" {
		compound = compoundEndings(files)
	}
	for i := range files {
		f := &files[i]
		_, ending, _ := cutTwice(f.path)
		if base := path.Base(f.path); rule == FirstDot {
			_, ending, _ = strings.Cut(base, ".")
		} else if !compound[ending] {
			_, ending = cutLast(base)
		}
		f.field = fieldName(ending)
		f.key = keyOf(f.stem())
	}
	sortInParallel(files, byKeyAndField)
	if separate {
		files = separatePictures(files)
		sortInParallel(files, byKeyAndField)
	}
	g := groups{files: files}
	for ending, isField := range compound {
		if isField {
			g.compound = append(g.compound, ending)
		}
	}
	slices.Sort(g.compound)
	for i := range files {
		f, before := &files[i], &files[max(0, i-1)]
		switch {
		case i == 0 || f.key != before.key:
			g.starts = append(g.starts, int32(i))
		case f.stem() != before.stem():
			return g, fmt.Errorf("%s and %s would both get the key %q, as dots in a key become underscores (rename one)", before.path, f.path, f.key)
		case f.field == before.field:
			return g, fmt.Errorf("sample %q: %w %s: both %s and %s would be it (rename one; for pictures, --separate-pictures keeps both)", f.key, tarshard.ErrRepeatedField, f.field, before.path, f.path)
		}
	}
	g.starts = append(g.starts, int32(len(files)))
	return g, nil
}

func byKeyAndField(a, b namedFile) int {
	if order := strings.Compare(a.key, b.key); order != 0 {
		return order
	}
	return cmp.Or(strings.Compare(a.field, b.field), strings.Compare(a.path, b.path))
}

func picturesIn(files []namedFile) (count int) {
	for _, f := range files {
		if isPlainPicture(f.field) {
			count++
		}
	}
	return count
}

// separatePictures gives 1.jpg and 1.png the keys 1_jpg and 1_png, and each of them the stem's other files.
func separatePictures(sorted []namedFile) (separated []namedFile) {
	for len(sorted) > 0 {
		count := 1
		for count < len(sorted) && sorted[count].key == sorted[0].key {
			count++
		}
		files := sorted[:count]
		if sorted = sorted[count:]; picturesIn(files) < 2 {
			separated = append(separated, files...)
			continue
		}
		for _, picture := range files {
			for _, f := range files {
				if isPlainPicture(picture.field) && (f == picture || !isPlainPicture(f.field)) {
					f.key = keyOf(picture.path)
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
