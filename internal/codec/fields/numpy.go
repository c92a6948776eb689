package fields

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"regexp"
	"strconv"
	"strings"
)

const (
	npyMagic        = "\x93NUMPY"
	maxNPYHeader    = 1 << 16
	maxDeflateRatio = 1032
)

// The header is a Python dictionary, which other languages' writers order, quote and space in their own ways.
var (
	descrEntry   = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([^'"]*)['"]|\[)`)
	fortranEntry = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeEntry   = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)
)

// ParseNPY reads a .npy file.
func ParseNPY(data []byte) (Array, error) {
	rest, isNPY := bytes.CutPrefix(data, []byte(npyMagic))
	if !isNPY || len(rest) < 6 {
		return Array{}, errors.New("not a NumPy file: it lacks the header")
	}
	var length uint32
	switch rest[0] {
	case 1:
		length, rest = uint32(le.Uint16(rest[2:])), rest[4:]
	case 2, 3:
		length, rest = le.Uint32(rest[2:]), rest[6:]
	default:
		return Array{}, fmt.Errorf("version %d of NumPy's format is not supported", rest[0])
	}
	if length > maxNPYHeader || int(length) > len(rest) {
		return Array{}, fmt.Errorf("its header claims %d bytes: the file is damaged or cut short", length)
	}
	stored, err := parseNPYHeader(string(rest[:length]))
	if err != nil {
		return Array{}, err
	}
	return stored.array(rest[length:])
}

func parseNPYHeader(header string) (layout, error) {
	descr, fortran, shape := descrEntry.FindStringSubmatch(header), fortranEntry.FindStringSubmatch(header), shapeEntry.FindStringSubmatch(header)
	switch {
	case descr == nil || fortran == nil || shape == nil:
		return layout{}, fmt.Errorf("its header %.80q lacks descr, fortran_order or shape", header)
	case strings.HasSuffix(descr[0], "["):
		return layout{}, errors.New("arrays of records are not supported: save each column as an array")
	case strings.HasPrefix(descr[2], "O"):
		return layout{}, errors.New("it is an array of Python objects, which is a pickle and is never loaded")
	}
	stored := layout{code: descr[2], shape: []int{}, bigEndian: descr[1] == ">", fortran: fortran[1] == "True"}
	for text := range strings.FieldsSeq(strings.ReplaceAll(shape[1], ",", " ")) {
		length, err := strconv.Atoi(strings.TrimSuffix(text, "L")) // as Python 2 wrote them
		if err != nil {
			return layout{}, fmt.Errorf("its shape (%.80s) is impossible", shape[1])
		}
		stored.shape = append(stored.shape, length)
	}
	return stored, nil
}

func parseNPZ(data []byte, reserve Reserve) (map[string]Array, error) {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // the names are only keys here
		return nil, fmt.Errorf("not an npz file: %w", err)
	}
	left := uint64(max(len(data), MaxInflated))
	for _, member := range archive.File {
		if member.UncompressedSize64 > left {
			return nil, errInflatesTooFar
		}
		left -= member.UncompressedSize64
		if member.Method != zip.Store {
			if err := reserve(int64(member.UncompressedSize64)); err != nil {
				return nil, err
			}
		}
	}
	arrays := make(map[string]Array, len(archive.File))
	for _, member := range archive.File {
		name := strings.TrimSuffix(member.Name, ".npy")
		if _, repeated := arrays[name]; repeated {
			return nil, fmt.Errorf("it has two arrays named %.80q", name)
		}
		content, err := unzip(data, member)
		if err == nil {
			arrays[name], err = ParseNPY(content)
		}
		if err != nil {
			return nil, fmt.Errorf("array %.80q: %w", name, err)
		}
	}
	return arrays, nil
}

func unzip(archive []byte, member *zip.File) ([]byte, error) {
	start, err := member.DataOffset()
	if err != nil {
		return nil, err
	}
	if start > int64(len(archive)) || member.CompressedSize64 > uint64(int64(len(archive))-start) || member.UncompressedSize64 > maxDeflateRatio*member.CompressedSize64 {
		return nil, fmt.Errorf("it claims %d bytes, which the file cannot hold", member.UncompressedSize64)
	}
	if member.Method == zip.Store {
		content := archive[start:][:member.CompressedSize64]
		if crc32.ChecksumIEEE(content) != member.CRC32 {
			return nil, zip.ErrChecksum
		}
		return content, nil
	}
	r, err := member.Open()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	content := make([]byte, member.UncompressedSize64)
	if _, err = io.ReadFull(r, content); err == nil {
		_, err = io.Copy(io.Discard, r) // the checksum is compared at the end
	}
	return content, err
}
