package text

import (
	"regexp"

	"github.com/tidwall/gjson"
)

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

// ParseJSON takes those words for null. gjson by itself checks nothing, and misplaces the members that follow one.
func ParseJSON(json string) (_ gjson.Result, isValid bool) {
	isValid = gjson.Valid(json)
	if !isValid {
		json = ReplaceNonFinite(json, func(string) string { return "null" })
		isValid = gjson.Valid(json)
	}
	return gjson.Parse(json), isValid
}
