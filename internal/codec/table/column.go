package table

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/width"
)

var (
	// A number has no leading zero, so that 007 stays text.
	number    = regexp.MustCompile(`^-?(0|[1-9][0-9]*)([.,][0-9]+)?([eE][-+]?[0-9]{1,3})?$`)
	thousands = regexp.MustCompile(`^-?[1-9][0-9]{0,2}[.,][0-9]{3}$`)
	padded    = regexp.MustCompile(`^0[0-9]+$`)

	missing = []string{"", "na", "n/a", "#n/a", "nan", "inf", "-inf", "null", "none"}
)

// column finds the type of a CSV column from all of its cells, so that every row has the same.
type column struct {
	name   string
	isText bool // whatever its cells look like

	values, booleans, numbers int
	point, comma              separator
	isPadded                  bool
	other                     string // the first cell that is no number, and its line

	isNumber bool
}

// separator is what is known of the points, or the commas, in a column's numbers.
type separator struct {
	example   string
	isDecimal bool // in some cell, where it cannot separate thousands
}

func isMissing(cell string) bool {
	return len(cell) <= len("#n/a") && slices.Contains(missing, strings.ToLower(cell))
}

// asNumber undoes what typography does to one.
func asNumber(cell string) string {
	return strings.Replace(width.Narrow.String(cell), "\u2212", "-", 1)
}

func (c *column) observe(line int, cell string) {
	if isMissing(cell) {
		return
	}
	c.values++
	if c.isText {
		return
	}
	if strings.EqualFold(cell, "true") || strings.EqualFold(cell, "false") {
		c.booleans++
	}
	where := func() string { return fmt.Sprintf("line %d has %.40q", line, cell) }
	plain := asNumber(cell)
	if !number.MatchString(plain) {
		c.isPadded = c.isPadded || padded.MatchString(plain)
		if c.other == "" {
			c.other = where()
		}
		return
	}
	c.numbers++
	if i := strings.IndexAny(plain, ".,"); i >= 0 {
		s := &c.point
		if plain[i] == ',' {
			s = &c.comma
		}
		s.isDecimal = s.isDecimal || !thousands.MatchString(plain)
		if s.example == "" {
			s.example = where()
		}
	}
}

// settleTypes leaves a column as text, and says so, where its numbers are in doubt. Semicolons are what
// spreadsheets put between cells in the countries that write decimal commas.
func settleTypes(columns []column, hasSemicolons bool, warn func(string)) {
	hasCommas := slices.ContainsFunc(columns, func(c column) bool { return c.comma.isDecimal })
	hasPoints := slices.ContainsFunc(columns, func(c column) bool { return c.point.isDecimal })
	for i := range columns {
		c, doubt := &columns[i], ""
		switch {
		case c.numbers == 0 || c.isPadded || 4*c.numbers < c.values:
			continue
		case c.numbers < c.values:
			doubt = c.other + ", which is no plain number"
		case c.comma.example != "" && (!hasSemicolons || !hasCommas || c.point.example != ""):
			doubt = c.comma.example + ", whose comma may mean decimals, thousands or a list"
		case c.point.example != "" && !c.point.isDecimal && (hasCommas || (hasSemicolons && !hasPoints)):
			doubt = c.point.example + ", whose point may mean decimals or thousands"
		}
		c.isNumber = doubt == ""
		if !c.isNumber {
			warn(fmt.Sprintf("the column %q stays text, as %s", c.name, doubt))
		}
	}
}

func (c *column) toJSON(cell string) string {
	switch isBoolean := c.values > 0 && c.booleans == c.values; {
	case !c.isNumber && !isBoolean:
		if len(cell) > 2 && strings.HasPrefix(cell, `="`) && strings.HasSuffix(cell, `"`) {
			cell = cell[2 : len(cell)-1] // how Excel is told to keep leading zeros
		}
		return quote(cell)
	case isMissing(cell):
		return "null"
	case isBoolean:
		return strings.ToLower(cell)
	}
	return strings.Replace(asNumber(cell), ",", ".", 1)
}
