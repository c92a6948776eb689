package writer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/fields"
)

// tokenSource joins documents, each an array of tokens, and cuts them into sequences of one length.
type tokenSource struct {
	*intake
	documents source

	field          string // that has the tokens
	dtype, dtypeOf string // that of all documents, and the first that had it
	file           []byte // the open sequence as a .npy
	headerSize     int
	sequence       sequence
}

// sequence is a sample's field json.
type sequence struct {
	// Documents[i] lies from Boundaries[i] up to Boundaries[i+1]. Padding follows the last.
	Boundaries []int    `json:"boundaries"`
	Documents  []string `json:"documents"`
	// Offset counts the first document's tokens that are in earlier sequences.
	Offset int `json:"offset"`
}

func isTokenField(name string) bool {
	return strings.HasSuffix("."+strings.TrimSuffix(name, ".gz"), ".npy")
}

// tokenField returns the place of the field npy, or else of the only other array, such as ids.npy. It is -1 for none.
func tokenField(document *sample) (place int, err error) {
	if place = max(document.index("npy"), document.index("npy.gz")); place >= 0 {
		return place, nil
	}
	for i, f := range document.fields {
		if isTokenField(f.name) && place >= 0 {
			return 0, fmt.Errorf("--sequence-length: the tokens of %q may be %s or %s (choose one with --fields)", document.key, document.fields[place].name, f.name)
		} else if isTokenField(f.name) {
			place = i
		}
	}
	return place, nil
}

// checkField sees to it that all documents have their tokens in one field.
func (s *tokenSource) checkField(name string) error {
	name = strings.TrimSuffix(name, ".gz")
	if s.field == "" {
		if s.field = name; name != "npy" && s.opts.Fields == nil {
			s.guess("the field %s has the tokens (--fields)", name)
		}
	}
	if name != s.field {
		return fmt.Errorf("other documents have their tokens in the field %s (choose one with --fields)", s.field)
	}
	return nil
}

func (s *tokenSource) each(visit func(*sample) error) error {
	var others tally
	err := s.eachLoaded(s.documents, isTokenField, func(document *sample) func() error {
		i, err := tokenField(document)
		if err != nil {
			return func() error { return err }
		}
		if i < 0 {
			return func() error { others.add("%q", document.key+"."+document.fields[0].name); return nil }
		}
		value, err := fields.Decode(document.fields[i].name, document.fields[i].data)
		return func() error {
			if err = cmp.Or(s.checkField(document.fields[i].name), err); err == nil {
				err = s.addArray(document.key, value.(fields.Array), visit)
			}
			if err != nil {
				return fmt.Errorf("%s.%s: %w", document.key, document.fields[i].name, err)
			}
			return nil
		}
	})
	if err != nil {
		return err
	}
	if s.field == "" && others.count > 0 && s.opts.Parts < 2 {
		return fmt.Errorf("--sequence-length needs tokens in a field npy or NAME.npy, and %s has only files such as %v", s.name, &others)
	}
	if s.leftOut += others.count; others.count > 0 {
		s.warn("--sequence-length: left out %s no field npy, such as %v", others.counted("sample that has", "samples that have"), &others)
	}
	return s.endPadded(visit)
}

// addArray takes each row of a matrix for a document.
func (s *tokenSource) addArray(key string, array fields.Array, visit func(*sample) error) error {
	if len(array.Data) == 0 { // NumPy makes an empty array of floats
		return nil
	}
	if !strings.Contains(array.DType, "int") || len(array.Shape) == 0 || len(array.Shape) > 2 {
		return fmt.Errorf("tokens are whole numbers in one or two dimensions, and this is %s of shape %v", array.DType, array.Shape)
	}
	if s.dtype == "" {
		s.dtype, s.dtypeOf, s.file = array.DType, key, fields.NPYHeader(array.DType, []int{s.opts.SequenceLength})
		s.headerSize = len(s.file)
	} else if array.DType != s.dtype {
		return fmt.Errorf("its tokens are %s, and those of %q are %s", array.DType, s.dtypeOf, s.dtype)
	}
	rowBytes := array.Shape[len(array.Shape)-1] * fields.ItemSize(s.dtype)
	for row := 0; row*rowBytes < len(array.Data); row++ {
		name := key
		if rowBytes < len(array.Data) {
			name = fmt.Sprintf("%s/%d", key, row)
		}
		if err := s.addDocument(name, array.Data[row*rowBytes:][:rowBytes], visit); err != nil {
			return err
		}
	}
	return nil
}

func (s *tokenSource) filled() int { return (len(s.file) - s.headerSize) / fields.ItemSize(s.dtype) }

func (s *tokenSource) addDocument(name string, tokens []byte, visit func(*sample) error) error {
	width := fields.ItemSize(s.dtype)
	for offset := 0; offset*width < len(tokens); {
		if s.filled() == 0 {
			s.sequence = sequence{Boundaries: []int{0}, Offset: offset}
		}
		count := min(len(tokens)/width-offset, s.opts.SequenceLength-s.filled())
		s.file, offset = append(s.file, tokens[offset*width:][:count*width]...), offset+count
		s.sequence.Boundaries, s.sequence.Documents = append(s.sequence.Boundaries, s.filled()), append(s.sequence.Documents, name)
		if s.filled() == s.opts.SequenceLength {
			if err := s.end(visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// end names a sequence after its first token, so that no other part or append has the same key.
func (s *tokenSource) end(visit func(*sample) error) error {
	described, err := json.Marshal(s.sequence)
	file := s.file
	s.file = s.file[:s.headerSize]
	key := keyOf(fmt.Sprintf("%s-%09d", s.sequence.Documents[0], s.sequence.Offset))
	return cmp.Or(err, visit(&sample{key: key, fields: []field{inline("json", described), inline("npy", file)}}))
}

func (s *tokenSource) endPadded(visit func(*sample) error) error {
	if s.dtype == "" || s.filled() == 0 {
		return nil
	}
	short := fmt.Sprintf("the last sequence has only %d of %d tokens", s.filled(), s.opts.SequenceLength)
	switch s.opts.Incomplete {
	case Fail:
		return fmt.Errorf("%s (--incomplete keep pads it, and skip leaves it out)", short)
	case Skip:
		s.skipped++
		s.warn("%s, and is left out", short)
		return nil
	case "":
		s.warn("%s, and is padded with zeros (--incomplete skip leaves it out)", short)
	}
	s.file = append(s.file, make([]byte, (s.opts.SequenceLength-s.filled())*fields.ItemSize(s.dtype))...)
	return s.end(visit)
}
