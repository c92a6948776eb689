package tarshard

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/pgzip"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// Scanner reads a shard from start to end. It groups files into samples as Python's webdataset does, except that
// the "._*" files that macOS adds are passed over.
type Scanner struct {
	stream  countingReader
	closer  io.Closer
	archive *tar.Reader
	links   int
	lastKey string
	err     error

	next    *tar.Header // read, with its content still to come
	content io.LimitedReader
	data    []byte
	members []catalog.Member // offsets are from the start of the tar stream; -1 for a sparse file
	fields  []Field
}

// countingReader also notes whether the source has run dry.
type countingReader struct {
	io.Reader
	count int64
	dry   bool
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count += int64(n)
	r.dry = r.dry || (n == 0 && err != nil)
	return n, err
}

// NewScanner starts to read a shard: USTAR, GNU or PAX; plain, gzip or zstd.
func NewScanner(r io.Reader) (*Scanner, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	compression, err := sniff(buffered)
	if err != nil {
		return nil, err
	}
	stream, err := decompress(buffered, compression)
	if err != nil {
		return nil, explain(err)
	}
	return scanTar(stream), nil
}

func scanTar(stream io.ReadCloser) *Scanner {
	s := &Scanner{stream: countingReader{Reader: stream}, closer: stream}
	s.archive = tar.NewReader(&s.stream)
	return s
}

// Next returns the next sample, whose fields are valid until the following call, or io.EOF after the last.
// After ErrRepeatedField the scan can go on; any other error is final.
func (s *Scanner) Next() (Sample, error) {
	s.data, s.fields = s.data[:0], s.fields[:0]
	key, err := s.NextFunc(s.readContent)
	if err != nil {
		return Sample{Key: key}, err
	}
	rest := s.data
	for _, member := range s.members {
		s.fields = append(s.fields, Field{Name: member.Field, Data: rest[:member.Size:member.Size]})
		rest = rest[member.Size:]
	}
	return Sample{Key: key, Fields: s.fields}, nil
}

// NextFunc is Next without holding the sample in memory. It calls read with each field in turn, and passes over what
// that leaves unread. An error from read is final. The sample is whole and sound only if NextFunc returns no error.
func (s *Scanner) NextFunc(read func(key, field string, size int64, content io.Reader) error) (key string, err error) {
	if s.err != nil {
		return "", s.err
	}
	key, repeated, err := s.scanSample(read)
	switch {
	case errors.Is(err, errEnd):
		s.err = io.EOF
		if len(s.members) == 0 {
			return "", io.EOF
		}
	case err != nil:
		s.err = explain(err)
		if s.lastKey != "" {
			s.err = fmt.Errorf("at or after sample %q: %w", s.lastKey, s.err)
		}
		return "", s.err
	}
	if repeated != "" {
		return key, fmt.Errorf("sample %q: %w %s", key, ErrRepeatedField, repeated[1:])
	}
	return key, nil
}

// Links counts the symbolic and hard links passed over so far. Like webdataset, the scanner reads no data for them.
func (s *Scanner) Links() int { return s.links }

// Close frees the decompressor. It does not close the underlying reader, and may wait for a Read of it to return.
func (s *Scanner) Close() error { return s.closer.Close() }

var errEnd = errors.New("end of archive")

// scanSample reads up to the first header of the next sample. repeated is a dot and a field that came twice.
func (s *Scanner) scanSample(read func(key, field string, size int64, content io.Reader) error) (sampleKey, repeated string, err error) {
	s.members = s.members[:0]
	for total := int64(0); err == nil; {
		if s.next == nil {
			if s.next, err = s.nextFile(); err != nil {
				break
			}
		}
		key, ending, _ := splitName(s.next.Name)
		if len(s.members) > 0 && key != sampleKey {
			break
		}
		sampleKey, s.lastKey = key, key
		member := catalog.Member{Field: strings.ToLower(ending), Ending: ending, Offset: s.stream.count, Size: s.next.Size}
		if len(s.members) == maxFields || member.Size > MaxSampleBytes-total {
			return "", "", errSampleTooLarge
		}
		if slices.ContainsFunc(s.members, func(m catalog.Member) bool { return m.Field == member.Field }) {
			repeated = "." + member.Field
		}
		s.content = io.LimitedReader{R: s.archive, N: member.Size}
		if err = read(key, member.Field, member.Size, &s.content); err == nil && s.content.N > 0 {
			_, err = io.Copy(io.Discard, s.archive)
		}
		if s.stream.count-member.Offset != member.Size {
			member.Offset = -1
		}
		s.members, s.next, total = append(s.members, member), nil, total+member.Size
	}
	return sampleKey, repeated, err
}

// readContent grows the buffer as bytes arrive, so that a header alone cannot claim gigabytes.
func (s *Scanner) readContent(_, _ string, size int64, content io.Reader) error {
	for size > 0 {
		step := int(min(size, int64(max(1<<20, len(s.data)))))
		start := len(s.data)
		s.data = slices.Grow(s.data, step)[:start+step]
		if _, err := io.ReadFull(content, s.data[start:]); err != nil {
			return err
		}
		size -= int64(step)
	}
	return nil
}

// nextFile returns the next header that belongs to a sample, or errEnd.
func (s *Scanner) nextFile() (*tar.Header, error) {
	for {
		header, err := s.archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, s.finish()
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return nil, err
		case len(header.Name) > catalog.MaxNameBytes:
			return nil, fmt.Errorf("a file's name is longer than the limit of %d bytes", catalog.MaxNameBytes)
		}
		if _, _, ok := splitName(header.Name); ok {
			switch header.Typeflag {
			case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
				return header, nil
			case tar.TypeLink, tar.TypeSymlink:
				s.links++
			}
		}
	}
}

// finish tells a true end from a cut at a member's boundary, which archive/tar reports alike. It also drains the
// stream, since gzip's checksum comes last.
func (s *Scanner) finish() error {
	if s.stream.dry {
		return io.ErrUnexpectedEOF
	}
	rest := make([]byte, 16<<10)
	for {
		n, err := s.stream.Read(rest)
		if len(bytes.TrimLeft(rest[:n], "\x00")) > 0 {
			return errors.New("data follows the end-of-archive mark, and other readers would lose it (were tars joined with cat? use tar --concatenate)")
		}
		// bsdtar pads a compressed stream with zeros, which read as a bad second gzip header.
		if errors.Is(err, io.EOF) || errors.Is(err, pgzip.ErrHeader) {
			return errEnd
		}
		if err != nil {
			return err
		}
	}
}

func explain(err error) error {
	switch {
	case err == io.EOF || err == io.ErrUnexpectedEOF: //nolint:errorlint // a wrapped one is the source's own failure
		return ErrTruncated
	case errors.Is(err, tar.ErrHeader):
		return fmt.Errorf("not a tar file, or a damaged one: %w", err)
	}
	return err
}
