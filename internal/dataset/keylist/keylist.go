// Package keylist matches the lines of --keep-keys and --drop-keys to samples. A line is a key, a line of "shardctl ls",
// or the name of one of the sample's files. Accents match however they are composed.
package keylist

import (
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// ReadFile returns the lines of a file. It returns nil only for no path. encoding may be empty.
func ReadFile(file, encoding string) (lines []string, err error) {
	if file == "" {
		return nil, nil
	}
	decoder, err := text.NewDecoder(encoding)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if lines, err = decoder.List(data); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return lines, nil
}

// List is a list of keys, which remembers what each line has matched. Use it from one goroutine at a time.
type List struct {
	lines    []line
	readings map[string][]reading // by normalized key
}

type line struct {
	text       string
	key, other string // the first two keys that it matched
}

// reading is one way to read a line: as a key or, if ending is set, as the name of a file.
type reading struct {
	line   int
	ending string
}

// New returns nil for nil. A nil List has no keys and no warnings.
func New(lines []string) *List {
	if lines == nil {
		return nil
	}
	l := &List{readings: make(map[string][]reading, len(lines))}
	for i, name := range lines {
		l.lines = append(l.lines, line{text: name})
		if key, _, hasTab := strings.Cut(name, "\t"); hasTab { // as ls prints, unless the tab is the key's own
			l.add(name, reading{line: i})
			name = key
		}
		if key, err := strconv.Unquote(name); err == nil && name[0] == '"' { // ls quotes control characters, and bytes that are not UTF-8
			l.add(key, reading{line: i})
		}
		for stem := name; ; stem = strings.TrimSuffix(stem, path.Ext(stem)) {
			l.add(stem, reading{i, strings.ToLower(strings.TrimPrefix(name[len(stem):], "."))})
			if len(path.Ext(stem)) < 2 {
				break
			}
		}
	}
	return l
}

func (l *List) add(key string, r reading) {
	key = normalize(key)
	l.readings[key] = append(l.readings[key], r)
}

// normalize gives one spelling to the keys that people take for the same. Pack turns the dots of a name into underscores.
func normalize(key string) string {
	key = strings.ReplaceAll(norm.NFC.String(strings.TrimFunc(key, unicode.IsSpace)), `\`, "/")
	folder, name := path.Split(strings.TrimPrefix(key, "./"))
	return folder + strings.ReplaceAll(name, ".", "_")
}

// Has reports whether a line names the sample. hasField is called only for a line that may be a file's name.
func (l *List) Has(key string, hasField func(name string) bool) (found bool) {
	if l == nil {
		return false
	}
	for _, r := range l.readings[normalize(key)] {
		if r.ending != "" && !hasField(r.ending) && !hasField(strings.Replace(r.ending, "jpeg", "jpg", 1)) {
			continue
		}
		found = true
		if matched := &l.lines[r.line]; matched.key == "" {
			matched.key = strings.Clone(key)
		} else if matched.key != key {
			matched.other = strings.Clone(key)
		}
	}
	return found
}

// Warnings tells of the lines that matched no key, or several, once Has has seen every sample. flag names the list.
func (l *List) Warnings(flag string) (warnings []string) {
	if l == nil {
		return nil
	}
	var unmatched []string
	for _, line := range l.lines {
		if line.key == "" {
			unmatched = append(unmatched, line.text)
		} else if line.other != "" && warnings == nil {
			warnings = append(warnings, fmt.Sprintf("%s: %q matches both %+q and %+q", setting.Spell(flag), line.text, line.key, line.other))
		}
	}
	if unmatched != nil {
		warnings = append(warnings, fmt.Sprintf("%s: no sample matches %d of its %d keys, such as %q (shardctl ls lists the keys)", setting.Spell(flag), len(unmatched), len(l.lines), unmatched[0]))
	}
	return warnings
}
