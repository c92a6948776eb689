package table

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"
	"github.com/parquet-go/parquet-go/encoding/bitpacked"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// The library's own page reader holds each page three times on Go's heap, and pyarrow writes 1,024 photos to a page. This
// one gives its bytes to the library's codecs and encodings, in memory that the caller counts.

// Buffers lends memory.
type Buffers interface {
	Get(size int) ([]byte, error)
	Put(buffer []byte)
}

// leafReader gives one leaf's values, row by row.
type leafReader struct {
	*node
	chunk   *columnChunk
	in      *bufio.Reader
	buffers Buffers

	dictionary     []parquet.Value
	dictionaryPage []byte
	usersLeft      int      // of the dictionary, at most
	pages          [][]byte // that the present row lies in; the last is the present one

	repetitions, definitions []byte
	at, count                int // among the page's levels
	next                     func() parquet.Value
	row                      []parquet.Value
}

// failureMarker tells the errors of a reader from those in what it reads.
type failureMarker struct{ io.ReaderAt }

func (m failureMarker) ReadAt(p []byte, offset int64) (int, error) {
	n, err := m.ReaderAt.ReadAt(p, offset)
	if n < len(p) {
		return n, readFailure{err}
	}
	return n, nil
}

// open returns how many rows come before the part's first.
func (r *leafReader) open(content io.ReaderAt, part groupPart) (before int64) {
	r.close()
	r.chunk, r.at, r.count = &part.chunks[r.number], 0, 0
	dictionary, pages, firstRow := r.chunk.locate(part.from, part.to)
	section := func(of Range) io.Reader { return io.NewSectionReader(failureMarker{content}, of.Offset, of.Size) }
	r.in.Reset(io.MultiReader(section(dictionary), section(pages)))
	r.usersLeft = r.chunk.dictionaryUsers
	return part.from - firstRow
}

func (r *leafReader) close() {
	r.releasePages(0)
	r.releaseDictionary()
}

func (r *leafReader) releasePages(keep int) {
	for _, page := range r.pages[:len(r.pages)-keep] {
		r.buffers.Put(page)
	}
	r.pages = append(r.pages[:0], r.pages[len(r.pages)-keep:]...)
}

func (r *leafReader) releaseDictionary() {
	r.buffers.Put(r.dictionaryPage)
	r.dictionary, r.dictionaryPage = nil, nil
}

// readRow returns the next row's values, which are valid until the next call.
func (r *leafReader) readRow() ([]parquet.Value, error) {
	if r.at == r.count {
		r.releasePages(0)
		if r.usersLeft == 0 {
			r.releaseDictionary()
		}
	} else if len(r.pages) > 1 {
		r.releasePages(1)
	}
	for r.row = r.row[:0]; len(r.row) == 0 || r.repeats > 0; r.at++ {
		if hasMore, err := r.hasMore(); err != nil || !hasMore {
			if err == nil && len(r.row) == 0 {
				err = fmt.Errorf("the column %s has fewer rows than its row group", r.path)
			}
			return r.row, err
		}
		repetition, definition, value := 0, 0, parquet.Value{}
		if r.repeats > 0 {
			repetition = int(r.repetitions[r.at])
		}
		if repetition == 0 && len(r.row) > 0 {
			break
		}
		if r.defined > 0 {
			definition = int(r.definitions[r.at])
		}
		if definition == r.defined {
			value = r.next()
		}
		r.row = append(r.row, value.Level(repetition, definition, 0))
	}
	return r.row, nil
}

// hasMore reads pages until there is another value.
func (r *leafReader) hasMore() (bool, error) {
	for r.at == r.count {
		if _, err := r.in.Peek(1); err == io.EOF { //nolint:errorlint // a failure is wrapped
			return false, nil
		} else if err != nil {
			return false, err
		}
		if err := r.readPage(); err != nil {
			return false, fmt.Errorf("a page of the column %s: %w", r.path, err)
		}
	}
	return true, nil
}

func (r *leafReader) borrow(size int32) ([]byte, error) {
	if size < 0 || int64(size) > max(r.chunk.Size, r.chunk.inflatedBytes) {
		return nil, fmt.Errorf("its size, %d, does not fit its column", size)
	}
	buffer, err := r.buffers.Get(int(size))
	if err != nil {
		return nil, readFailure{err}
	}
	r.pages = append(r.pages, buffer)
	return buffer, nil
}

func (r *leafReader) readPage() error {
	var header format.PageHeader
	if err := thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(r.in)).Decode(&header); err != nil {
		return err
	}
	data, err := r.borrow(header.CompressedPageSize)
	if err != nil {
		return err
	}
	if _, err := io.ReadFull(r.in, data); err != nil {
		return err
	}
	if header.CRC != 0 && uint32(header.CRC) != crc32.ChecksumIEEE(data) {
		return errors.New("it fails its checksum")
	}
	switch header.Type {
	case format.DictionaryPage:
		return r.readDictionary(&header, data)
	case format.DataPage:
		return r.readVersion1(&header, data)
	case format.DataPageV2:
		return r.readVersion2(&header, data)
	}
	return fmt.Errorf("it is of the unknown type %d", header.Type)
}

// inflate replaces the present page.
func (r *leafReader) inflate(stored []byte, size int32) ([]byte, error) {
	if r.chunk.codec == format.Uncompressed || len(stored) == 0 {
		return stored, nil
	}
	buffer, err := r.borrow(size)
	if err != nil {
		return nil, err
	}
	data, err := parquet.LookupCompressionCodec(r.chunk.codec).Decode(buffer[:0], stored)
	if err == nil && len(data) != int(size) {
		err = fmt.Errorf("it has %d bytes, and its header says %d", len(data), size)
	}
	last := len(r.pages) - 1
	r.buffers.Put(r.pages[last-1])
	r.pages = append(r.pages[:last-1], buffer)
	return data, err
}

func (r *leafReader) readDictionary(header *format.PageHeader, stored []byte) error {
	data, err := r.inflate(stored, header.UncompressedPageSize)
	count := int(header.DictionaryPageHeader.V.NumValues)
	if err == nil && (r.dictionaryPage != nil || count > 8*len(data)) {
		err = errors.New("it is no dictionary")
	}
	if err != nil {
		return err
	}
	next, err := r.decodeValues(format.Plain, count, data)
	if err != nil {
		return err
	}
	r.dictionary = make([]parquet.Value, count)
	for i := range r.dictionary {
		r.dictionary[i] = next()
	}
	r.dictionaryPage, r.pages = r.pages[len(r.pages)-1], r.pages[:len(r.pages)-1]
	return nil
}

func (r *leafReader) readVersion1(header *format.PageHeader, stored []byte) error {
	h := &header.DataPageHeader.V
	data, err := r.inflate(stored, header.UncompressedPageSize)
	levels := func(into *[]byte, greatest int, coding format.Encoding) {
		if err != nil || greatest == 0 {
			return
		}
		var decoder encoding.Encoding = &bitpacked.Encoding{BitWidth: bits.Len(uint(greatest))}
		size := (int(h.NumValues)*bits.Len(uint(greatest)) + 7) / 8
		if coding != format.BitPacked { //nolint:staticcheck // old files have it
			decoder, size, data = runLengths(greatest), int(binary.LittleEndian.Uint32(data)), data[4:]
		}
		*into, err = decoder.DecodeLevels(*into, data[:size:len(data)])
		data = data[size:]
	}
	levels(&r.repetitions, r.repeats, h.RepetitionLevelEncoding)
	levels(&r.definitions, r.defined, h.DefinitionLevelEncoding)
	if err != nil {
		return err
	}
	return r.beginValues(h.Encoding, int(h.NumValues), data)
}

func runLengths(greatest int) *rle.Encoding { return &rle.Encoding{BitWidth: bits.Len(uint(greatest))} }

func (r *leafReader) readVersion2(header *format.PageHeader, data []byte) (err error) {
	h := &header.DataPageHeaderV2.V
	levels := func(into *[]byte, greatest int, size int32) {
		if err == nil && greatest > 0 {
			*into, err = runLengths(greatest).DecodeLevels(*into, data[:size:len(data)])
		}
		data = data[size:]
	}
	levels(&r.repetitions, r.repeats, h.RepetitionLevelsByteLength)
	levels(&r.definitions, r.defined, h.DefinitionLevelsByteLength)
	if err == nil && (!h.IsCompressed.Valid || h.IsCompressed.V) {
		data, err = r.inflate(data, header.UncompressedPageSize-h.RepetitionLevelsByteLength-h.DefinitionLevelsByteLength)
	}
	if err != nil {
		return err
	}
	return r.beginValues(h.Encoding, int(h.NumValues), data)
}

// beginValues follows the levels, of which there are so many.
func (r *leafReader) beginValues(coding format.Encoding, count int, data []byte) (err error) {
	if count < 0 || (r.repeats > 0 && len(r.repetitions) < count) || (r.defined > 0 && len(r.definitions) < count) {
		return fmt.Errorf("it has fewer than its %d values", count)
	}
	present := count
	for i := 0; r.defined > 0 && i < count; i++ {
		if int(r.definitions[i]) != r.defined {
			present--
		}
	}
	if usesDictionary(coding) {
		r.usersLeft--
	}
	r.at, r.count = 0, count
	if present > 0 {
		r.next, err = r.decodeValues(coding, present, data)
	}
	return err
}

// decodeValues returns a function that gives the values in turn, and panics if there are too few.
func (r *leafReader) decodeValues(coding format.Encoding, count int, data []byte) (next func() parquet.Value, err error) {
	data = data[:len(data):len(data)]
	switch {
	case usesDictionary(coding):
		places, err := parquet.RLEDictionary.DecodeInt32(nil, data)
		if len(r.dictionary) == 1 { // its places may take no bits
			return func() parquet.Value { return r.dictionary[0] }, err
		}
		return func() (value parquet.Value) {
			value, places = r.dictionary[places[0]], places[1:]
			return value
		}, err
	case coding == format.Plain && r.stored.Kind() == parquet.ByteArray:
		return func() (value parquet.Value) {
			end := 4 + int(binary.LittleEndian.Uint32(data))
			value, data = parquet.ByteArrayValue(data[4:end]), data[end:]
			return value
		}, nil
	}
	decoded, err := r.stored.Decode(r.stored.NewValues(nil, nil), data, parquet.LookupEncoding(coding))
	if err != nil {
		return nil, err
	}
	if raw, _ := decoded.Data(); 8*len(raw) < count*r.bitsOfValue() {
		return nil, fmt.Errorf("it has fewer than its %d values", count)
	}
	values, buffer := r.stored.NewPage(0, count, decoded).Values(), make([]parquet.Value, min(count, 256))
	var unread []parquet.Value
	return func() (value parquet.Value) {
		if len(unread) == 0 {
			n, _ := values.ReadValues(buffer) // the only error is the end
			unread = buffer[:n]
		}
		value, unread = unread[0], unread[1:]
		return value
	}, nil
}

// bitsOfValue is the size of a decoded value, or 0 where that varies.
func (n *node) bitsOfValue() int {
	if n.stored.Kind() == parquet.FixedLenByteArray {
		return 8 * n.stored.Length()
	}
	return n.stored.Length()
}
