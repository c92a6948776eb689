package tarshard

import (
	"archive/tar"
	"bytes"
	"io"
	"time"
	"unicode/utf8"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// Where the parts of a USTAR header that differ between our files end.
const (
	nameEnd     = 100
	sizeEnd     = 135
	checksumEnd = 154
)

var (
	zeros [TrailerSize]byte

	// fixedTime makes the same input give the same bytes. GNU tar warns of a time of zero.
	fixedTime = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

	// blankHeader is that of an empty file without a name, and blankSum its checksum.
	blankHeader, blankSum = func() (header [blockBytes]byte, sum int64) {
		var written bytes.Buffer
		_ = tar.NewWriter(&written).WriteHeader(fileHeader("", 0)) // a buffer takes every write
		copy(header[:], written.Bytes())
		for _, digit := range header[checksumEnd-6 : checksumEnd] {
			sum = sum*8 + int64(digit-'0')
		}
		return header, sum
	}()
)

func fileHeader(name string, size int64) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644, ModTime: fixedTime}
}

func isPlainName(key, field string) bool {
	isASCII := func(text string) bool { return utf8.ValidString(text) && utf8.RuneCountInString(text) == len(text) }
	return len(key)+1+len(field) <= nameEnd && isASCII(key) && isASCII(field)
}

// writeHeader fills in a plain header itself, since archive/tar takes longer over one than a small file takes to read.
func writeHeader(w io.Writer, header *[blockBytes]byte, key, field string, size int64) error {
	if !isPlainName(key, field) {
		return tar.NewWriter(w).WriteHeader(fileHeader(key+"."+field, size))
	}
	*header = blankHeader
	sum := blankSum
	for _, b := range append(append(append(header[:0], key...), '.'), field...) {
		sum += int64(b)
	}
	putOctal := func(end int, number int64) (digitSum int64) {
		for ; number > 0; number, end = number/8, end-1 {
			header[end-1], digitSum = '0'+byte(number%8), digitSum+number%8
		}
		return digitSum
	}
	putOctal(checksumEnd, sum+putOctal(sizeEnd, size)) // it has no fewer digits than the blank one's
	_, err := w.Write(header[:])
	return err
}

// FieldSize is the room that a field of size bytes takes in a tar, with its headers and padding.
func FieldSize(key, field string, size int64) int64 {
	if isPlainName(key, field) {
		return blockBytes + padded(size)
	}
	counter := &chunkWriter{out: io.Discard, compression: catalog.None}
	_ = writeHeader(counter, nil, key, field, size) // Write reports a name that cannot be stored
	return counter.tarSize + padded(size)
}
