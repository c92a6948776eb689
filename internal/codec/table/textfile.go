package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/codec/text"
)

// maxTextBytes bounds what is held at once: a CSV or JSON file, a line of JSON Lines, or a row of Parquet.
var maxTextBytes = 2 << 30

// textFile is a table that is text, and may be compressed.
type textFile struct {
	content *io.SectionReader
	decoder text.Decoder
}

// read calls use with the inflated file, from its start.
func (f *textFile) read(use func(io.Reader) error) error {
	inflated, _, err := compressed.NewReader(io.NewSectionReader(f.content, 0, f.content.Size()))
	if err != nil {
		return err
	}
	defer inflated.Close()
	return use(inflated)
}

func (f *textFile) readDecoded(use func(io.Reader) error) error {
	return f.read(func(r io.Reader) error { return use(f.decoder.Reader(r)) })
}

func (f *textFile) beginsAsList() bool {
	var start []byte
	_ = f.readDecoded(func(r io.Reader) (err error) { // a failure comes again
		start, err = io.ReadAll(io.LimitReader(r, 256))
		return err
	})
	return bytes.ContainsRune(jsonStart.Find(start), '[')
}

// readAll measures the file first, so that one which is too large is refused without being held.
func (f *textFile) readAll() (all string, err error) {
	size := f.content.Size()
	if size <= int64(maxTextBytes) {
		err = f.read(func(r io.Reader) (err error) {
			size, err = io.Copy(io.Discard, io.LimitReader(r, int64(maxTextBytes)+1))
			return err
		})
	}
	if err != nil {
		return "", err
	}
	if size > int64(maxTextBytes) {
		return "", fmt.Errorf("it is larger than the limit of %s for CSV and JSON (JSON Lines and Parquet have none)", humanize.IBytes(uint64(maxTextBytes)))
	}
	err = f.read(func(r io.Reader) (err error) {
		all, err = f.decoder.ReadAll(r, int(size))
		return err
	})
	return all, err
}

// jsonLines checks the length of all lines once it meets a long one, so that one which is too long is never held.
func (f *textFile) jsonLines(visit func(Row) error) error {
	checkAll := sync.OnceValue(func() error { return f.readDecoded(checkLineLengths) })
	checkHeld := func(bytes int) error {
		if bytes < maxTextBytes/128 {
			return nil
		}
		return checkAll()
	}
	var row Row
	visitLine := func(line Line) error {
		if err := row.parseLine(line.Number, string(line.Text)); err != nil {
			return err
		}
		return visit(row)
	}
	return f.readDecoded(func(r io.Reader) error {
		return scanLines(r, 2*int64(maxTextBytes), checkHeld, func(whole Line) (err error) {
			if whole.Text, err = f.decoder.Line(whole.Number, whole.Text); err != nil {
				return err
			}
			return splitLine(whole, visitLine)
		})
	})
}

func checkLineLengths(r io.Reader) error {
	lines := bufio.NewReaderSize(r, 256<<10)
	for number, length := 1, 0; ; {
		piece, err := lines.ReadSlice('\n')
		length += len(piece)
		switch {
		case length > maxTextBytes:
			return fmt.Errorf("line %d is longer than the limit of %s", number, humanize.IBytes(uint64(maxTextBytes)))
		case err == nil:
			number, length = number+1, 0
		case err == io.EOF: //nolint:errorlint // a wrapped one is a failure
			return nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return err
		}
	}
}
