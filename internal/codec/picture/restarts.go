package picture

import (
	"bytes"
	"errors"
	"slices"
)

// restartInterval is how many units (MCUs) lie between two markers. BenchmarkRestartMarkers compares others.
const restartInterval = 4

// CanAddRestartMarkers tells why AddRestartMarkers cannot work on this machine, if it cannot.
func CanAddRestartMarkers() error {
	if !HasTurbo() {
		return errors.New("cannot add restart markers: " + slowReason)
	}
	return nil
}

// AddRestartMarkers returns a JPEG with the same pixels and metadata, as one baseline scan with restart markers. A
// decoder can then jump to a crop. It returns data itself where that is no JPEG, or cannot be recoded without loss:
// where it is damaged, or more follows its picture, as in an MPO.
func AddRestartMarkers(data []byte) ([]byte, error) { return addRestarts(data, restartInterval) }

func addRestarts(data []byte, interval int) ([]byte, error) {
	if err := CanAddRestartMarkers(); err != nil {
		return nil, err
	}
	picture, err := ReadHeader(data)
	if err != nil || picture.format != "JPEG" {
		return data, nil
	}
	metadata, _, scans := splitJPEG(data)
	if !endsWithItsPicture(scans) {
		return data, nil
	}
	recoded, err := recodeWithRestarts(data, interval)
	if err != nil {
		return data, nil
	}
	_, tables, scan := splitJPEG(recoded)
	marked := slices.Concat([]byte(jpegStart), metadata, tables, scan)
	if picture.isProgressive && !samePixels(data, marked, picture) { // one that lacks its last scans is smoothed
		return data, nil
	}
	return marked, nil
}

func (s jpegSegment) isMetadata() bool { return s[1]&0xf0 == 0xe0 || s[1] == 0xfe }

// splitJPEG sorts the segments up to the first scan's, and returns what follows that too.
func splitJPEG(data []byte) (metadata, tables, rest []byte) {
	for segment, rest := nextJPEGSegment(data); segment != nil; segment, rest = nextJPEGSegment(rest) {
		if segment.isMetadata() {
			metadata = append(metadata, segment...)
			continue
		}
		tables = append(tables, segment...)
		if segment[1] == markerScan {
			return metadata, tables, rest
		}
	}
	return metadata, tables, nil
}

// endsWithItsPicture reports whether recoding would drop nothing: no metadata lies between the scans, and no bytes
// after them.
func endsWithItsPicture(scans []byte) bool {
	for segment, rest := nextJPEGSegment(scans); segment != nil; segment, rest = nextJPEGSegment(rest) {
		if segment.isMetadata() {
			return false
		}
	}
	return bytes.Index(scans, []byte(jpegEnd)) == len(scans)-len(jpegEnd)
}

func samePixels(a, b []byte, picture Header) bool {
	var t turbo
	var buffers [2][]byte
	for i, data := range [][]byte{a, b} {
		if _, err := t.decode(Fastest, request{data, picture, picture.Bounds(), Colors{Channels: rgb}}, 1, &buffers[i]); err != nil {
			return false
		}
	}
	return bytes.Equal(buffers[0], buffers[1])
}
