package table

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/sys/setting"
)

// headerWithin is how many rows, not counting empty ones, may come before the header.
const headerWithin = 50

var (
	errEnough = errors.New("enough rows")

	fileOrURL = regexp.MustCompile(`(?i)^[a-z][a-z0-9]*://|.\.(jpe?g|png|webp|gif|bmp|tiff?|wav|flac|mp3|ogg|opus|m4a|mp4|avi|mov|mkv|webm|npy|dcm)$`)
	sentence  = regexp.MustCompile(`^(\S+ +){5}|\S \S.*[.!]$`)
)

// findHeader takes the widest of the first rows that names a known column, or else the first that is as wide as the
// rows mostly are. The score tells how well the delimiter fits.
func (d *delimited) findHeader() (score []int) {
	var rows []record
	widths := map[int]int{}
	_ = d.records(func(r record) error { // a fault comes again when the rows are read
		rows = append(rows, r)
		widths[len(r.cells)]++
		if len(rows) > 2*headerWithin {
			return errEnough
		}
		return nil
	})
	rows = rows[:min(len(rows), headerWithin)]
	if d.Header != nil {
		return d.placeGivenHeader(rows)
	}
	usual := 0
	for width, count := range widths {
		if slices.Compare([]int{count, width}, []int{widths[usual], usual}) > 0 {
			usual = width
		}
	}
	isKnown := 0
	for i, r := range rows {
		isData := slices.ContainsFunc(r.cells, fileOrURL.MatchString)
		if !isData && slices.ContainsFunc(r.cells, d.isKnownColumn) && 2*len(r.cells) > usual && (isKnown == 0 || len(r.cells) > len(d.header.cells)) {
			d.header, d.above, isKnown = r, rows[:i], 1
		} else if d.header.cells == nil && len(r.cells) >= usual {
			d.header, d.above = r, rows[:i]
		}
	}
	width := len(d.header.cells)
	return []int{isKnown, min(width, 2), widths[width], width}
}

// placeGivenHeader starts the rows on the first line, unless a line repeats the given names.
func (d *delimited) placeGivenHeader(rows []record) (score []int) {
	d.header = record{cells: d.Header}
	fitting := 0
	for _, r := range rows {
		if d.header.line == 0 && slices.EqualFunc(r.cells, d.Header, SameName) {
			d.header = r
		}
		if r.width == len(d.Header) || len(r.cells) == len(d.Header) {
			fitting++
		}
	}
	return []int{min(d.header.line, 1), min(fitting, 2), fitting}
}

func (o *Options) isKnownColumn(name string) bool {
	return hasName(o.KeyColumns, name) || hasName(o.Columns, name)
}

// checkHeader refuses or reports a header that may be a row of data, or that has such a row above it.
func (d *delimited) checkHeader() error {
	if d.Header != nil {
		return nil
	}
	header, isKnown := d.header, slices.ContainsFunc(d.header.cells, d.isKnownColumn)
	looksLikeData := func(cell string) bool {
		return fileOrURL.MatchString(cell) || !isKnown && (number.MatchString(cell) || sentence.MatchString(cell))
	}
	if i := slices.IndexFunc(header.cells, looksLikeData); i >= 0 {
		return setting.Errorf("line %d would be the header, but %.60q looks like data (name the columns with {header a,b}; if that line has those very names, it is taken for the header)", header.line, header.cells[i])
	}
	if below, ok := d.secondHeader(); ok {
		return setting.Errorf("line %d (%.60q) may be a second line of the header, or a row of data (repeat the header's last line in {header a,b})", below.line, strings.Join(below.cells, ","))
	}
	guess := setting.Sprintf("line %d is the header, with %s between the cells: %.60q ({header})", header.line, delimiterNames[d.delimiter], strings.Join(header.cells, ", "))
	if len(d.above) > 0 {
		last := d.above[len(d.above)-1]
		if last.line == header.line-1 && len(last.cells) >= len(header.cells) {
			return setting.Errorf("line %d (%.60q) may be the header, or a row of data like the line above it (give the names of the columns with {header a,b})", header.line, strings.Join(header.cells, ","))
		}
		guess += fmt.Sprintf("; what is above it, such as %.40q, is left out", last.cells[0])
		if !isKnown {
			d.Warn(setting.Sprintf("line %d is left out as a title, since it has fewer cells than line %d ({header a,b} names the columns, and {delimiter} what separates them)", last.line, header.line))
		}
	}
	d.Guess(guess)
	return nil
}

// secondHeader finds the names under a spreadsheet's merged headings: the header has gaps, and the next row has none,
// nor a number or a file's name as the row after it has.
func (d *delimited) secondHeader() (_ record, ok bool) {
	if len(d.header.cells) < 2 || !slices.Contains(d.header.cells[1:], "") { // pandas leaves the first cell empty
		return record{}, false
	}
	var rows []record
	_ = d.body(func(r record) error { // a fault comes again when the rows are read
		rows = append(rows, r)
		if len(rows) == 2 {
			return errEnough
		}
		return nil
	})
	isValue := func(cell string) bool { return number.MatchString(cell) || fileOrURL.MatchString(cell) }
	if len(rows) < 2 || len(rows[0].cells) < len(d.header.cells) || slices.ContainsFunc(rows[0].cells, isMissing) {
		return record{}, false
	}
	return rows[0], !slices.ContainsFunc(rows[0].cells, isValue) && slices.ContainsFunc(rows[1].cells, isValue)
}
