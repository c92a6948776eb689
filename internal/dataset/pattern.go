package dataset

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

const (
	// MaxPatternNames bounds what a source may expand to.
	MaxPatternNames = 1 << 20
	maxPatternBytes = 256 << 20
	maxBraces       = 32
)

var (
	errPatternTooLarge = fmt.Errorf("the pattern is past the limit of %d names, %d MiB of them, or %d braces", MaxPatternNames, maxPatternBytes>>20, maxBraces)
	separator          = regexp.MustCompile(`//(?:[^/@]*@)?\[[0-9a-fA-F:.]*\]|::`) // passes over an IPv6 address
)

// Split cuts a source at each "::".
func Split(source string) (parts []string) {
	start := 0
	for _, match := range separator.FindAllStringIndex(source, -1) {
		if source[match[0]] == ':' {
			parts, start = append(parts, source[start:match[0]]), match[1]
		}
	}
	return append(parts, source[start:])
}

// Expand lists the locations that a source names.
func Expand(source string) (locations []string, err error) {
	for _, part := range Split(source) {
		items := []string{part}
		if _, statErr := os.Stat(part); statErr != nil { // a real name may have braces
			if items, err = expand(part); err != nil {
				return nil, err
			}
		}
		locations = append(locations, items...)
		if len(locations) > MaxPatternNames {
			return nil, errPatternTooLarge
		}
	}
	return locations, nil
}

// expand expands {000..146}, {0..8..2} and {a,b} as a shell does. Other braces stand for themselves.
func expand(pattern string) ([]string, error) {
	if strings.Count(pattern, "{") > maxBraces {
		return nil, errPatternTooLarge
	}
	for open := range len(pattern) {
		inside, rest, found := braces(pattern[open:])
		if !found {
			continue
		}
		choices, err := alternatives(inside)
		if err != nil {
			return nil, err
		}
		if choices == nil {
			continue
		}
		endings, err := expand(rest)
		if err != nil {
			return nil, err
		}
		if count := len(choices) * len(endings); count > MaxPatternNames || count*len(pattern) > maxPatternBytes {
			return nil, errPatternTooLarge
		}
		var names []string
		for _, choice := range choices {
			for _, ending := range endings {
				names = append(names, pattern[:open]+choice+ending)
			}
		}
		return names, nil
	}
	return []string{pattern}, nil
}

// braces splits the group that text begins with at its commas.
func braces(text string) (inside []string, rest string, found bool) {
	depth, start := 0, 1
	for i := 0; i < len(text) && text[0] == '{'; i++ {
		switch {
		case text[i] == '{':
			depth++
		case text[i] == ',' && depth == 1:
			inside, start = append(inside, text[start:i]), i+1
		case text[i] == '}':
			depth--
			if depth == 0 {
				return append(inside, text[start:i]), text[i+1:], true
			}
		}
	}
	return nil, "", false
}

func alternatives(inside []string) (choices []string, err error) {
	if len(inside) == 1 {
		return numbers(inside[0])
	}
	size := 0
	for _, item := range inside {
		expanded, err := expand(item)
		if err != nil {
			return nil, err
		}
		size += len(expanded) * len(item)
		if len(choices)+len(expanded) > MaxPatternNames || size > maxPatternBytes {
			return nil, errPatternTooLarge
		}
		choices = append(choices, expanded...)
	}
	return choices, nil
}

// numberRange is compiled only for a source with braces, since that slows every start.
var numberRange = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([0-9]{1,18})\.\.([0-9]{1,18})(?:\.\.([1-9][0-9]{0,17}))?$`)
})

func numbers(text string) (choices []string, err error) {
	match := numberRange().FindStringSubmatch(text)
	if match == nil {
		return nil, nil
	}
	first, _ := strconv.Atoi(match[1])
	last, _ := strconv.Atoi(match[2])
	step, _ := strconv.Atoi(match[3])
	step = max(step, 1)
	if last < first {
		step = -step
	}
	width := 0
	if (match[1][0] == '0' && len(match[1]) > 1) || (match[2][0] == '0' && len(match[2]) > 1) {
		width = max(len(match[1]), len(match[2]))
	}
	if (last-first)/step >= MaxPatternNames {
		return nil, errPatternTooLarge
	}
	for i := range (last-first)/step + 1 {
		choices = append(choices, fmt.Sprintf("%0*d", width, first+i*step))
	}
	return choices, nil
}
