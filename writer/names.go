package writer

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/shardctl/shardctl/tarshard"
)

func byField(a, b file) int { return cmp.Compare(a.field, b.field) }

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
func compoundEndings(files []file) map[string]bool {
	siblings := map[string]int{}
	for _, f := range files {
		if stem, _, ok := cutTwice(f.path); ok {
			siblings[stem]++
		}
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

// group makes samples of the files that share a stem, in order of key.
func group(files []file, rule Stem) ([]sample, error) {
	var compound map[string]bool
	if rule == "" {
		compound = compoundEndings(files)
	}
	var samples []sample
	places := make(map[string]int32, len(files))
	stemOf := func(f file) string { // the field may be spelled otherwise, but has as many dots
		stem := f.path
		for range strings.Count(f.field, ".") + 1 {
			stem, _ = cutLast(stem)
		}
		return stem
	}
	for _, f := range files {
		folder, base := path.Split(f.path)
		if _, ending, _ := cutTwice(f.path); compound[ending] {
			f.field = ending
		} else if rule == FirstDot {
			_, f.field, _ = strings.Cut(base, ".")
		} else {
			_, f.field = cutLast(base)
		}
		if f.field = strings.ToLower(f.field); f.field == "jpeg" || strings.HasSuffix(f.field, ".jpeg") {
			f.field = strings.TrimSuffix(f.field, "eg") + "g"
		}
		// webdataset would take what follows a key's first dot for the field.
		stem := stemOf(f)
		key := stem
		if strings.Contains(stem[len(folder):], ".") {
			key = folder + strings.ReplaceAll(stem[len(folder):], ".", "_")
		}
		place, known := places[key]
		if !known {
			place, samples = int32(len(samples)), append(samples, sample{key: key})
			places[key] = place
		}
		for _, other := range samples[place].files {
			if stemOf(other) != stem {
				return nil, fmt.Errorf("%s and %s would both get the key %q, as dots in a key become underscores (rename one)", other.path, f.path, key)
			}
			if other.field == f.field {
				return nil, fmt.Errorf("sample %q: %w %s: both %s and %s would be it (rename one)", key, tarshard.ErrRepeatedField, f.field, other.path, f.path)
			}
		}
		samples[place].files = append(samples[place].files, f)
	}
	for i := range samples {
		slices.SortFunc(samples[i].files, byField)
		if err := samples[i].check(); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(a.key, b.key) })
	return samples, nil
}

// check refuses, before anything is written, a sample that a shard would.
func (s *sample) check() error {
	named := tarshard.Sample{Key: s.key}
	for _, f := range s.files {
		named.Fields = append(named.Fields, tarshard.Field{Name: f.field})
	}
	if err := named.Check(""); err != nil {
		return err
	}
	size := int64(0)
	for _, f := range s.files {
		size += f.size
	}
	if size > tarshard.MaxSampleBytes {
		return fmt.Errorf("sample %q is larger than the limit of %d GiB", s.key, tarshard.MaxSampleBytes>>30)
	}
	return nil
}
