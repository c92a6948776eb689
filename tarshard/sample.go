// Package tarshard writes and scans WebDataset shards: tar files, plain or compressed with gzip or zstd, in which
// neighbouring files that share a key are one sample. It also makes the index with which a reader fetches and checks
// any part of a shard. It knows nothing of networks.
package tarshard

import (
	"errors"
	"fmt"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// MaxSampleBytes bounds the fields of one sample, together.
const MaxSampleBytes = 2 << 30

const (
	blockBytes = 512
	maxFields  = 16384
)

var (
	// ErrTruncated means that a shard ends before its end-of-archive mark.
	ErrTruncated = errors.New("the shard is cut short")
	// ErrRepeatedField means that a sample has two files for one field.
	ErrRepeatedField = errors.New("repeated field")
)

// Sample is one training example. Its files are named Key, a dot, and the field's name.
type Sample struct {
	Key    string
	Fields []Field
}

// Field is one file of a sample.
type Field struct {
	Name string // lower case, such as "jpg" or "seg.png"
	Data []byte
}

// Field returns the content of the named field, and whether the sample has it.
func (s Sample) Field(name string) ([]byte, bool) {
	for _, field := range s.Fields {
		if field.Name == name {
			return field.Data, true
		}
	}
	return nil, false
}

// splitName tells a member's key and ending as Python's webdataset does. ok is false for a file that is no part of
// a sample.
func splitName(name string) (key, ending string, ok bool) {
	top, _, _ := strings.Cut(name, "/")
	isMetadata := len(top) >= 4 && strings.HasPrefix(top, "__") && strings.HasSuffix(top, "__")
	base := strings.LastIndexByte(name, '/') + 1
	dot := strings.IndexByte(name[base:], '.')
	if isMetadata || dot < 0 || strings.HasPrefix(name[base:], "._") {
		return "", "", false
	}
	if dot == 0 {
		// webdataset takes "d/.x" for key "d/", unless the folder's name has a dot too.
		if base == 0 || strings.Contains(name[strings.LastIndexByte(name[:base-1], '/')+1:base], ".") {
			return "", "", false
		}
	}
	return name[:base+dot], name[base+dot+1:], true
}

// Check refuses a sample that would not read back as it is, if it were written after one with the previous key.
func (s Sample) Check(previousKey string) error {
	err := s.checkFields()
	if err == nil && s.Key == previousKey {
		err = errors.New("the sample before it has the same key, and readers would join the two")
	}
	if err != nil {
		return fmt.Errorf("sample %q: %w", s.Key, err)
	}
	return nil
}

func (s Sample) checkFields() error {
	if len(s.Fields) == 0 {
		return errors.New("it has no fields")
	}
	if len(s.Fields) > maxFields {
		return errSampleTooLarge
	}
	total := 0
	for i, field := range s.Fields {
		name := s.Key + "." + field.Name
		if len(name) > catalog.MaxNameBytes {
			return fmt.Errorf("its name is longer than the limit of %d bytes", catalog.MaxNameBytes)
		}
		if key, ending, ok := splitName(name); !ok || key != s.Key || strings.ToLower(ending) != field.Name || strings.ContainsRune(name, 0) {
			return fmt.Errorf("a file named %q would not read back as this key and field %q (the last part of a key has no dot, its first is not like __x__, and a field is lower case)", name, field.Name)
		}
		if _, repeated := (Sample{Fields: s.Fields[:i]}).Field(field.Name); repeated {
			return fmt.Errorf("%w %s", ErrRepeatedField, field.Name)
		}
		total += len(field.Data)
	}
	if total > MaxSampleBytes {
		return errSampleTooLarge
	}
	return nil
}

var errSampleTooLarge = fmt.Errorf("it is larger than the limit of %d GiB or %d fields", MaxSampleBytes>>30, maxFields)

func padded(size int64) int64 { return (size + blockBytes - 1) &^ (blockBytes - 1) }
