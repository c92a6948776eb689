package fields

import (
	"bytes"
	"errors"
	"fmt"
)

// webdataset's tensor format is a run of chunks, each a magic word, a length, and bytes padded to a multiple of 64.
// An array is two chunks: 64-bit words for its type, name, rank and shape, and then its elements.
const (
	tenMagic     = "~TenBin~"
	tenWord      = 8
	tenAlignment = 64
)

func parseTen(data []byte) ([]Array, error) {
	arrays := []Array{}
	for len(data) > 0 {
		array, rest, err := nextTenArray(data)
		if err != nil {
			return nil, fmt.Errorf("array %d: %w", len(arrays), err)
		}
		arrays, data = append(arrays, array), rest
	}
	return arrays, nil
}

func nextTenArray(data []byte) (Array, []byte, error) {
	header, data, err := nextTenChunk(data)
	if err != nil {
		return Array{}, nil, err
	}
	if len(header) < 3*tenWord || len(header) > (3+MaxDimensions)*tenWord || len(header)%tenWord != 0 ||
		le.Uint64(header[2*tenWord:]) != uint64(len(header)/tenWord-3) {
		return Array{}, nil, errors.New("its header is damaged")
	}
	stored := layout{code: string(bytes.TrimRight(header[:tenWord], "\x00")), shape: []int{}}
	for at := 3 * tenWord; at < len(header); at += tenWord {
		stored.shape = append(stored.shape, int(le.Uint64(header[at:])))
	}
	elements, data, err := nextTenChunk(data)
	if err != nil {
		return Array{}, nil, err
	}
	array, err := stored.array(elements)
	return array, data, err
}

func nextTenChunk(data []byte) (chunk, rest []byte, err error) {
	if !bytes.HasPrefix(data, []byte(tenMagic)) || len(data) < 2*tenWord {
		return nil, nil, fmt.Errorf("not webdataset's tensor format, or cut short: %q is missing", tenMagic)
	}
	length, data := le.Uint64(data[tenWord:]), data[2*tenWord:]
	if length > uint64(len(data)) {
		return nil, nil, fmt.Errorf("it is cut short: %d of %d bytes are there", len(data), length)
	}
	padded := (int(length) + tenAlignment - 1) / tenAlignment * tenAlignment
	return data[:length], data[min(padded, len(data)):], nil
}
