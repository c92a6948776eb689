package stages

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/dataset/naming"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// tokenSource joins documents, each an array of tokens, and cuts them into sequences of one length.
type tokenSource struct {
	*source.Intake
	documents source.Source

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
func tokenField(document *source.Sample) (place int, err error) {
	place = max(document.Index("npy"), document.Index("npy.gz"))
	if place >= 0 {
		return place, nil
	}
	for i, f := range document.Fields {
		if isTokenField(f.Name) && place >= 0 {
			return 0, setting.Errorf("{sequence-length}: the tokens of %q may be %s or %s (choose one with {fields})", document.Key, document.Fields[place].Name, f.Name)
		} else if isTokenField(f.Name) {
			place = i
		}
	}
	return place, nil
}

// checkField sees to it that all documents have their tokens in one field.
func (s *tokenSource) checkField(name string) error {
	name = strings.TrimSuffix(name, ".gz")
	if s.field == "" {
		s.field = name
		if name != "npy" && s.Opts.Fields == nil {
			s.Guess("the field %s has the tokens ({fields})", name)
		}
	}
	if name != s.field {
		return setting.Errorf("other documents have their tokens in the field %s (choose one with {fields})", s.field)
	}
	return nil
}

// Tokens applies --sequence-length to a source.
func Tokens(in *source.Intake, documents source.Source) source.Source {
	return &tokenSource{Intake: in, documents: documents}
}

func (s *tokenSource) Each(visit func(*source.Sample) error) error {
	var others source.Tally
	err := s.EachLoaded(s.documents, isTokenField, func(document *source.Sample) func() error {
		i, err := tokenField(document)
		if err != nil {
			return func() error { return err }
		}
		if i < 0 {
			return func() error { others.Add("%q", document.Key+"."+document.Fields[0].Name); return nil }
		}
		value, err := fields.Decode(document.Fields[i].Name, document.Fields[i].Data)
		return func() error {
			if err = cmp.Or(s.checkField(document.Fields[i].Name), err); err == nil {
				err = s.addArray(document.Key, value.(fields.Array), visit)
			}
			if err != nil {
				return fmt.Errorf("%s.%s: %w", document.Key, document.Fields[i].Name, err)
			}
			return nil
		}
	})
	if err != nil {
		return err
	}
	if s.field == "" && others.Count > 0 && s.Opts.Parts < 2 {
		return setting.Errorf("{sequence-length} needs tokens in a field npy or NAME.npy, and %s has only files such as %v", s.Name, &others)
	}
	s.LeftOut += others.Count
	if others.Count > 0 {
		s.Warn("{sequence-length}: left out %s no field npy, such as %v", others.Counted("sample that has", "samples that have"), &others)
	}
	return s.endPadded(visit)
}

// addArray takes each row of a matrix for a document.
func (s *tokenSource) addArray(key string, array fields.Array, visit func(*source.Sample) error) error {
	if len(array.Data) == 0 { // NumPy makes an empty array of floats
		return nil
	}
	if !strings.Contains(array.DType, "int") || len(array.Shape) == 0 || len(array.Shape) > 2 {
		return fmt.Errorf("tokens are whole numbers in one or two dimensions, and this is %s of shape %v", array.DType, array.Shape)
	}
	if s.dtype == "" {
		s.dtype, s.dtypeOf, s.file = array.DType, key, fields.NPYHeader(array.DType, []int{s.Opts.SequenceLength})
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

func (s *tokenSource) addDocument(name string, tokens []byte, visit func(*source.Sample) error) error {
	width := fields.ItemSize(s.dtype)
	for offset := 0; offset*width < len(tokens); {
		if s.filled() == 0 {
			s.sequence = sequence{Boundaries: []int{0}, Offset: offset}
		}
		count := min(len(tokens)/width-offset, s.Opts.SequenceLength-s.filled())
		s.file, offset = append(s.file, tokens[offset*width:][:count*width]...), offset+count
		s.sequence.Boundaries, s.sequence.Documents = append(s.sequence.Boundaries, s.filled()), append(s.sequence.Documents, name)
		if s.filled() == s.Opts.SequenceLength {
			if err := s.end(visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// end names a sequence after its first token, so that no other part or append has the same key.
func (s *tokenSource) end(visit func(*source.Sample) error) error {
	described, err := json.Marshal(s.sequence)
	file := s.file
	s.file = s.file[:s.headerSize]
	key := naming.KeyOf(fmt.Sprintf("%s-%09d", s.sequence.Documents[0], s.sequence.Offset))
	return cmp.Or(err, visit(&source.Sample{Key: key, Fields: []source.Field{source.Inline("json", described), source.Inline("npy", file)}}))
}

func (s *tokenSource) endPadded(visit func(*source.Sample) error) error {
	if s.dtype == "" || s.filled() == 0 {
		return nil
	}
	short := fmt.Sprintf("the last sequence has only %d of %d tokens", s.filled(), s.Opts.SequenceLength)
	switch s.Opts.Incomplete {
	case source.Fail:
		return setting.Errorf("%s ({incomplete keep} pads it, and skip leaves it out)", short)
	case source.Skip:
		s.Skipped++
		s.Warn("%s, and is left out", short)
		return nil
	case "":
		s.Warn("%s, and is padded with zeros ({incomplete skip} leaves it out)", short)
	}
	s.file = append(s.file, make([]byte, (s.Opts.SequenceLength-s.filled())*fields.ItemSize(s.dtype))...)
	return s.end(visit)
}
