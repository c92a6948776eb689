package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/codec/text"
)

// Line is a row of JSON Lines, without the space around it.
type Line struct {
	Text   []byte
	Number int
	Offset int64
}

// AsUTF8 follows a byte-order mark.
func AsUTF8(r io.Reader) io.Reader { return text.Decoder{}.Reader(r) }

// EachLine visits the lines that are not blank. It refuses one of more than longest bytes, unless that is 0.
func EachLine(r io.Reader, longest int64, visit func(Line) error) error {
	if longest == 0 {
		longest = int64(maxTextBytes)
	}
	return scanLines(r, longest, func(int) error { return nil }, func(whole Line) error {
		if whole.Number == 1 && isWholeFile(whole.Text) {
			return errors.New("it is one JSON value, and not JSON Lines with an object on each line (shardctl pack SRC DEST takes it)")
		}
		return splitLine(whole, visit)
	})
}

// scanLines visits every line as it is. checkHeld is told how many bytes are held, and may refuse to go on.
func scanLines(r io.Reader, longest int64, checkHeld func(bytes int) error, visit func(Line) error) error {
	lines, number, offset, next := bufio.NewScanner(r), 0, int64(0), int64(0)
	lines.Buffer(make([]byte, 64<<10), int(longest))
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if err := checkHeld(len(data)); err != nil {
			return 0, nil, err
		}
		advance, line, err := bufio.ScanLines(data, atEOF)
		offset, next = next, next+int64(advance)
		return advance, line, err
	})
	for lines.Scan() {
		number++
		if err := visit(Line{lines.Bytes(), number, offset}); err != nil {
			return errors.Join(lines.Err(), err) // a failed read cuts the last line short
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %s", number+1, humanize.IBytes(uint64(longest)))
	}
	return lines.Err()
}

func isWholeFile(firstLine []byte) bool {
	firstLine = bytes.TrimSpace(bytes.TrimPrefix(firstLine, []byte("\ufeff")))
	return bytes.HasPrefix(firstLine, []byte("[")) || string(firstLine) == "{"
}

// splitLine cuts at an old Mac's ends of lines. JSON has no bare one in a string.
func splitLine(whole Line, visit func(Line) error) error {
	for rest := bytes.TrimPrefix(whole.Text, []byte("\ufeff")); len(rest) > 0; {
		var line []byte
		rest = bytes.TrimLeftFunc(rest, unicode.IsSpace)
		offset := whole.Offset + int64(len(whole.Text)-len(rest))
		line, rest, _ = bytes.Cut(rest, []byte("\r"))
		if len(line) > 0 {
			if err := visit(Line{bytes.TrimSpace(line), whole.Number, offset}); err != nil {
				return err
			}
		}
	}
	return nil
}

// ParseLine sets the row to a line, which its cells then point into.
func (r *Row) ParseLine(line Line) error {
	if _, err := (text.Decoder{}).Line(line.Number, line.Text); err != nil {
		return err
	}
	return r.parseLine(line.Number, text.Borrow(line.Text))
}

func (r *Row) parseLine(number int, line string) error {
	r.Place, r.Cells = Place{"line", number}, r.Cells[:0]
	if r.members == nil {
		r.members = new(text.Members)
	}
	if members, isPlain := r.members.Of(line); isPlain {
		return r.addMembers(members)
	}
	value, fault := parse(line)
	if fault != nil {
		return fmt.Errorf("%v is not JSON: %w", r.Place, fault)
	}
	return r.addObject(value)
}

// addMembers is addObject without a second look at long texts.
func (r *Row) addMembers(members []text.Member) (err error) {
	for _, member := range members {
		cell := Cell{Column: member.Name}
		if cell.JSON, err = compact(member.Value()); err != nil {
			return fmt.Errorf("%v: %w", r.Place, err)
		}
		r.Cells = append(r.Cells, cell)
	}
	return nil
}
