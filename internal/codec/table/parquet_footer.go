package table

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

const (
	parquetMagic = "PAR1"
	// tailBytes is the first request, which usually holds the footer and the page index.
	tailBytes      = 32 << 10
	maxFooterBytes = 1 << 30
)

// ErrDamaged marks a fault in a Parquet file, as opposed to a failure to read it.
var ErrDamaged = errors.New("not a Parquet file, or a damaged one")

// Footer is what a Parquet file says of itself at its end.
type Footer struct {
	*Schema
	Rows int64
	// SampleBytes estimates the size of all rows as samples. The order depends on it.
	SampleBytes int64
	// Hash is that of the file's last bytes, from its page index or earlier.
	Hash string
	// Size is about the memory that the Footer takes.
	Size int64

	groups []rowGroup
}

type rowGroup struct {
	firstRow, rows, bytes int64
	chunks                []columnChunk // one for each leaf of the schema
}

// columnChunk is one leaf's pages in a row group.
type columnChunk struct {
	Range
	codec           format.CompressionCodec
	values, nulls   int64
	inflatedBytes   int64
	least, greatest []byte
	// pages is nil without a page index. The first dictionaryUsers of them need the dictionary that precedes them.
	pages                      []format.PageLocation
	pageCount, dictionaryUsers int
}

// Range is some of a file's bytes.
type Range struct{ Offset, Size int64 }

// End is the offset that follows the range.
func (r Range) End() int64 { return r.Offset + r.Size }

// readFailure is an error of whoever gives the bytes or the memory.
type readFailure struct{ error }

// asParquet blames the file for all but a readFailure. The library panics on some damage.
func asParquet(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if failure, isFailure := errors.AsType[readFailure](err); isFailure {
			err = failure.error
		} else if err != nil {
			err = fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}()
	return read()
}

// fileEnd holds as many of a file's last bytes as have been needed.
type fileEnd struct {
	offset int64
	data   []byte
	read   func(Range) ([]byte, error)
}

func (e *fileEnd) from(offset int64) ([]byte, error) {
	if offset < e.offset {
		earlier, err := e.read(Range{offset, e.offset - offset})
		if err != nil {
			return nil, readFailure{err}
		}
		e.offset, e.data = offset, append(earlier, e.data...)
	}
	return e.data[offset-e.offset:], nil
}

// ReadFooter calls read up to three times, and with the same ranges for the same file.
func ReadFooter(size int64, read func(Range) ([]byte, error)) (*Footer, error) {
	f, end := &Footer{}, &fileEnd{offset: size, read: read}
	if err := asParquet(func() error { return f.parse(size, end) }); err != nil {
		return nil, err
	}
	for _, group := range f.groups {
		if group.bytes/group.rows > int64(maxTextBytes) {
			return nil, fmt.Errorf("it has rows larger than the limit of %s", humanize.IBytes(uint64(maxTextBytes)))
		}
	}
	f.Hash = fmt.Sprintf("%x", sha256.Sum256(end.data))
	return f, nil
}

func (f *Footer) parse(size int64, end *fileEnd) error {
	const trailerBytes = 8
	tail, err := end.from(max(0, size-tailBytes))
	if err != nil {
		return err
	}
	switch ending := string(tail[max(0, len(tail)-len(parquetMagic)):]); {
	case ending == "PARE":
		return errors.New("it is encrypted")
	case ending != parquetMagic || size < trailerBytes:
		return errors.New("it does not end as one does, so it may have been cut short")
	}
	length := int64(binary.LittleEndian.Uint32(tail[len(tail)-trailerBytes:]))
	if length > min(size-trailerBytes, maxFooterBytes) {
		return fmt.Errorf("its footer would have %d bytes", length)
	}
	encoded, err := end.from(size - trailerBytes - length)
	if err != nil {
		return err
	}
	var metadata format.FileMetaData
	if err := decodeThrift(encoded[:length], &metadata); err != nil {
		return fmt.Errorf("its footer: %w", err)
	}
	if f.Schema, err = schemaOf(&metadata); err != nil {
		return err
	}
	if _, err := end.from(startOfPageIndex(&metadata, size)); err != nil {
		return err
	}
	for _, group := range metadata.RowGroups {
		if err := f.addGroup(&group, size, end); err != nil {
			return err
		}
	}
	if metadata.NumRows != f.Rows && metadata.NumRows != 0 { // some writers leave it at 0
		return fmt.Errorf("its row groups have %d of its %d rows", f.Rows, metadata.NumRows)
	}
	return nil
}

func decodeThrift(data []byte, into any) error {
	return thrift.NewDecoder(new(thrift.CompactProtocol).NewReaderFromBytes(data)).Decode(into)
}

// startOfPageIndex is the file's end unless the index lies near there, as writers put it.
func startOfPageIndex(metadata *format.FileMetaData, size int64) int64 {
	const farthest = 64 << 20
	start := size
	for _, group := range metadata.RowGroups {
		for _, column := range group.Columns {
			if column.OffsetIndexOffset > max(0, size-farthest) {
				start = min(start, column.OffsetIndexOffset)
			}
		}
	}
	return start
}

func (f *Footer) addGroup(described *format.RowGroup, size int64, end *fileEnd) error {
	const chunkBytes, pageBytes, bytesAroundValue = 192, 24, 8
	switch {
	case described.NumRows == 0:
		return nil
	case described.NumRows < 0 || described.NumRows > math.MaxInt64/2-f.Rows || len(described.Columns) != len(f.leaves):
		return fmt.Errorf("a row group has %d rows of %d columns", described.NumRows, len(described.Columns))
	}
	group := rowGroup{firstRow: f.Rows, rows: described.NumRows, chunks: make([]columnChunk, len(f.leaves))}
	for i := range described.Columns {
		column, chunk := &described.Columns[i], &group.chunks[i]
		*chunk = newColumnChunk(&column.MetaData)
		if column.FilePath != "" || chunk.Offset <= 0 || chunk.Size <= 0 || chunk.Size > size-chunk.Offset {
			return fmt.Errorf("the column %s lies outside the file", f.leaves[i].path)
		}
		if column.OffsetIndexOffset >= max(1, end.offset) {
			if err := chunk.addPages(end.data[column.OffsetIndexOffset-end.offset:][:column.OffsetIndexLength], group.rows); err != nil {
				return fmt.Errorf("the page index of the column %s: %w", f.leaves[i].path, err)
			}
		}
		group.bytes, f.Size = group.bytes+chunk.Size, f.Size+chunkBytes+pageBytes*int64(len(chunk.pages))
		f.SampleBytes += max(chunk.inflatedBytes, column.MetaData.SizeStatistics.UnencodedByteArrayDataBytes) + bytesAroundValue*max(chunk.values, group.rows)
	}
	f.groups, f.Rows = append(f.groups, group), f.Rows+group.rows
	return nil
}

func newColumnChunk(m *format.ColumnMetaData) columnChunk {
	c := columnChunk{Range: Range{m.DataPageOffset, m.TotalCompressedSize}, codec: m.Codec, values: m.NumValues, nulls: m.Statistics.NullCount, inflatedBytes: m.TotalUncompressedSize}
	if m.DictionaryPageOffset > 0 && m.DictionaryPageOffset < c.Offset {
		c.Offset = m.DictionaryPageOffset
	}
	if m.Type != format.ByteArray { // a copy, or it would keep the whole footer in memory
		c.least, c.greatest = append(c.least, m.Statistics.MinValue...), append(c.greatest, m.Statistics.MaxValue...)
	}
	for _, stats := range m.EncodingStats {
		if stats.PageType == format.DictionaryPage {
			continue
		}
		c.pageCount += int(stats.Count)
		if usesDictionary(stats.Encoding) {
			c.dictionaryUsers += int(stats.Count)
		}
	}
	if len(m.EncodingStats) == 0 {
		c.pageCount, c.dictionaryUsers = 1, math.MaxInt
	}
	return c
}

func usesDictionary(encoding format.Encoding) bool {
	return encoding == format.RLEDictionary || encoding == format.PlainDictionary //nolint:staticcheck // older writers use it
}

func (c *columnChunk) addPages(encoded []byte, rows int64) error {
	var index format.OffsetIndex
	if err := decodeThrift(encoded, &index); err != nil || len(index.PageLocations) == 0 {
		return err
	}
	before := format.PageLocation{Offset: c.Offset - 1}
	for i, page := range index.PageLocations {
		if page.Offset <= before.Offset || page.Offset >= c.End() || page.FirstRowIndex < before.FirstRowIndex || page.FirstRowIndex > rows || (i == 0 && page.FirstRowIndex != 0) {
			return errors.New("its pages are out of order")
		}
		before = page
	}
	c.pages, c.pageCount = index.PageLocations, len(index.PageLocations)
	return nil
}
