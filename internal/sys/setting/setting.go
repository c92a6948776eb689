// Package setting lets a message name a setting, which the command line, Go and Python each spell in their own way.
//
// A format has the setting's flag in braces, alone or with a value: "lower {batch}", or "pass {on-error skip}". Only the
// format is looked at, so a user's key or path stays as it is.
package setting

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
)

// Spelling writes a setting's name, and its value unless that is empty. A value in capitals, such as DIR, stands for any.
type Spelling func(name, value string) string

var spelling atomic.Pointer[Spelling]

// Use sets the spelling for the process, which serves one interface. It is InGo until then.
func Use(s Spelling) { spelling.Store(&s) }

// AsFlag gives --on-error skip.
func AsFlag(name, value string) string { return strings.TrimSpace("--" + name + " " + value) }

// goNames are the fields that are not named like their flags.
var goNames = map[string]string{
	"batch": "BatchSize", "cache": "CacheDir", "index": "IndexDir", "on-error skip": "SkipBad", "gpu-decode-memory": "GPUDecodeMemory",
	"video-fps": "VideoFPS", "anonymous": "S3.Anonymous", "endpoint": "S3.Endpoint", "requester-pays": "S3.RequesterPays",
}

// InGo gives Options.SkipBad, or Options.Tail "drop".
func InGo(name, value string) string {
	if field, isWhole := goNames[name+" "+value]; isWhole {
		return "Options." + field
	}
	var field strings.Builder
	for word := range strings.SplitSeq(name, "-") {
		field.WriteString(strings.ToUpper(word[:1]) + word[1:])
	}
	return "Options." + cmp.Or(goNames[name], field.String()) + quoted(" ", value)
}

// InPython gives on_error="skip". A setting that is not among the arguments can only be had from the command line.
func InPython(arguments []string) Spelling {
	return func(name, value string) string {
		argument := strings.ReplaceAll(name, "-", "_")
		switch name {
		case "batch":
			argument = "batch_size"
		case "from":
			argument = "from_"
		}
		if !slices.Contains(arguments, argument) {
			return AsFlag(name, value)
		}
		return argument + quoted("=", value)
	}
}

func quoted(separator, value string) string {
	if value == strings.ToUpper(value) {
		return ""
	}
	return separator + `"` + value + `"`
}

// InBraces finds the settings in a format.
var InBraces = regexp.MustCompile(`\{([a-z][a-z-]+)(?: ([\w:,/%]+))?\}`)

// Spell writes out the settings in a text of ours.
func Spell(text string) string {
	spell := *cmp.Or(spelling.Load(), new(Spelling(InGo)))
	return InBraces.ReplaceAllStringFunc(text, func(found string) string {
		name, value, _ := strings.Cut(found[1:len(found)-1], " ")
		return spell(name, value)
	})
}

// Errorf is fmt.Errorf for a format that names settings.
func Errorf(format string, args ...any) error {
	if false {
		_ = fmt.Errorf(format, args...) // has go vet check the calls
	}
	return fmt.Errorf(Spell(format), args...)
}

// Sprintf is Errorf for a text.
func Sprintf(format string, args ...any) string { return Errorf(format, args...).Error() }
