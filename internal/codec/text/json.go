package text

import "regexp"

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?\bInfinity\b|\bNaN\b`)

// ReplaceNonFinite rewrites the words NaN, Infinity and -Infinity, which Python writes and JSON lacks, wherever they
// are outside a string.
func ReplaceNonFinite(json string, replace func(word string) string) string {
	return stringOrNonFinite.ReplaceAllStringFunc(json, func(found string) string {
		if found[0] == '"' {
			return found
		}
		return replace(found)
	})
}
