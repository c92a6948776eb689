// Package page is the frame of the HTML pages that shardctl writes. A page is one file, runs no script and fetches
// nothing, so it can be mailed, and opened whatever the dataset holds.
package page

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"math"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

//go:embed frame.html
var frame string

// New returns the frame around content, which defines the templates "title", "style" and "body".
func New(content string) *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"text":  Text,
		"count": humanize.Comma,
		"plural": func(n int64, noun string) string {
			return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
		},
		"round":   func(n float64) string { return humanize.Comma(int64(math.Round(n))) },
		"bytes":   func(n int64) string { return humanize.Bytes(uint64(max(0, n))) },
		"percent": func(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) },
	}).Parse(frame + content))
}

// Text makes the bytes that a browser would drop or misread visible. The template does the escaping.
func Text(text string) string {
	return strings.Map(func(r rune) rune {
		const controlPictures = 0x2400
		switch {
		case r == '\n' || r == '\t' || !unicode.IsControl(r):
			return r
		case r < ' ':
			return controlPictures + r
		}
		return unicode.ReplacementChar
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

// CheckPath finds a path that Save would fail on, before the work of making the page.
func CheckPath(path string) error {
	folder, err := os.Stat(filepath.Dir(path))
	if file, statErr := os.Stat(path); statErr == nil && file.IsDir() {
		err = errors.New("it is a folder")
	} else if err == nil && !folder.IsDir() {
		err = fmt.Errorf("%s is not a folder", filepath.Dir(path))
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

// Save fills a page in and writes it.
func Save(path string, page *template.Template, data any) error {
	var html bytes.Buffer
	if err := page.Execute(&html, data); err != nil {
		return err
	}
	return os.WriteFile(path, html.Bytes(), 0o666)
}
