// Package output is the interface between the pipeline and whatever makes tensors of samples. An Output writes into a
// Batch, and knows nothing of the order, of goroutines or of the other outputs. Each subpackage is one kind of output.
package output

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// Output makes some of each batch's values or tensors. For each sample, the outputs run in the order of their list.
type Output interface {
	// Cost takes the size of an average sample as it is stored.
	Cost(sampleBytes int64) Cost
	// Begin prepares for a batch. It is called for one batch after another, so it should do little.
	Begin(b *Batch) (Filler, error)
}

// Media is an Output that decodes one kind of data, such as pictures.
type Media interface {
	Output
	// Tensors names the tensors whose rows stages can read.
	Tensors() []string
}

// Bucketer is an Output whose steps may crop to the shape that a batch was planned for.
type Bucketer interface {
	// Bucketed returns steps that may have the step bucket, or nil.
	Bucketed() *decode.Steps
}

// Filler is an Output at work on one batch. Any function may be nil.
type Filler struct {
	// Row does one sample's work, on any worker and beside other rows. Its error makes the sample a bad one.
	Row func(w *Worker, row int) error
	// Seal follows on the same worker, if the sample is still good when every output's Row has run.
	Seal func(w *Worker, row int) error
	// Check follows the last Row, and may find more bad samples. If their rows are then filled with other samples, it
	// runs again. Its error fails the batch.
	Check func() error
	// Moved is told when a good sample takes another row: between two calls of Check, or before Arranged.
	Moved func(to, from int)
	// Finish runs once, after the last Check. Its error fails the batch.
	Finish func() error
	// Arranged follows when the batch's samples, with their padding, are in their last rows. Its error fails the batch.
	Arranged func() error
}

// Fillers are those of a list of outputs.
type Fillers []Filler

// Begin begins each of the outputs.
func Begin(outputs []Output, b *Batch) (fillers Fillers, err error) {
	for _, o := range outputs {
		filler, err := o.Begin(b)
		if err != nil {
			return nil, err
		}
		fillers = append(fillers, filler)
	}
	return fillers, nil
}

// Fill runs each Row and then each Seal, up to the first error.
func (fillers Fillers) Fill(w *Worker, row int) (err error) {
	for _, filler := range fillers {
		if err == nil && filler.Row != nil {
			err = filler.Row(w, row)
		}
	}
	for _, filler := range fillers {
		if err == nil && filler.Seal != nil {
			err = filler.Seal(w, row)
		}
	}
	return err
}

// Moved tells each filler.
func (fillers Fillers) Moved(to, from int) {
	for _, filler := range fillers {
		if filler.Moved != nil {
			filler.Moved(to, from)
		}
	}
}

// Check runs that of each filler, up to the first error.
func (fillers Fillers) Check() error {
	return fillers.each(func(f Filler) func() error { return f.Check })
}

// Finish does likewise.
func (fillers Fillers) Finish() error {
	return fillers.each(func(f Filler) func() error { return f.Finish })
}

// Arranged does likewise.
func (fillers Fillers) Arranged() error {
	return fillers.each(func(f Filler) func() error { return f.Arranged })
}

func (fillers Fillers) each(pick func(Filler) func() error) (err error) {
	for _, filler := range fillers {
		if run := pick(filler); err == nil && run != nil {
			err = run()
		}
	}
	return err
}

// Cost is what an Output takes for each sample.
type Cost struct {
	Bytes int64
	// WorkerBytes is held only while a worker is at the sample.
	WorkerBytes int64
	// Varies says that the steps fix no size, so that Bytes leaves some pictures out.
	Varies bool
	// IsSlow says that one sample is worth handing to a worker by itself.
	IsSlow bool
}

// Sample is reader.Sample, which describes it.
type Sample struct {
	tarshard.Sample
	Shard   string
	Decoded string
	Values  map[string]any
	Padding bool
	Stored  []tarshard.Field
}

// Source finds the field that a value of that name comes from.
func Source(s *Sample, name string) (field string, data []byte, has bool) {
	for _, f := range s.Fields {
		if IsPartOf(name, f.Name) && len(f.Name) > len(field) {
			field, data, has = f.Name, f.Data, true
		}
	}
	return field, data, has
}

// FileIn returns the field that steps name with from=.
func FileIn(s *Sample, name string) (tarshard.Field, error) {
	if data, has := s.Field(name); has {
		return tarshard.Field{Name: name, Data: data}, nil
	}
	return tarshard.Field{}, InField(name, ErrMissing)
}

// IsPartOf reports whether a value of that name could come from the field, as "npz.depth" does from "npz".
func IsPartOf(name, field string) bool { return name == field || strings.HasPrefix(name, field+".") }

// Clone returns a sample with its own copy of the fields' bytes.
func Clone(s *Sample) Sample {
	clone := *s
	clone.Fields, clone.Values = slices.Clone(s.Fields), maps.Clone(s.Values)
	for i, field := range s.Fields {
		clone.Fields[i].Data = bytes.Clone(field.Data)
	}
	return clone
}

// ReplaceDecoded makes a sample's decoded field show other bytes.
func ReplaceDecoded(s *Sample, data []byte) {
	if i := slices.IndexFunc(s.Fields, func(f tarshard.Field) bool { return f.Name == s.Decoded }); i >= 0 {
		s.Fields[i].Data = data
	}
}

// Span is where a video clip came from: from the start of its first frame to the end of its last, in seconds on its file's
// clock. A sound file of its own begins at Zero on that clock.
type Span struct {
	Field          string
	From, To, Zero float64
}

// Worker is what one goroutine keeps from sample to sample.
type Worker struct {
	// Scratch may be used for anything within one call of Row.
	Scratch []byte
	Tally   Tally
	locals  map[Output]any
	// uncharged is the size of the values that the worker has made and not yet reported to their batch.
	uncharged int64
}

// Local returns an output's own state on a worker, such as a decoder, which the first call creates.
func Local[T any](w *Worker, owner Output, create func() T) T {
	if w.locals == nil {
		w.locals = map[Output]any{}
	}
	if w.locals[owner] == nil {
		w.locals[owner] = create()
	}
	return w.locals[owner].(T)
}

// Tally counts the use of the decoded cache.
type Tally struct {
	Hits, Misses, Bytes int64
	Reading             time.Duration
}

// Count takes in one look-up, whose result is nil for a miss.
func (t *Tally) Count(result []byte) {
	if result != nil {
		t.Hits, t.Bytes = t.Hits+1, t.Bytes+int64(len(result))
	} else {
		t.Misses++
	}
}

// Add takes in another tally.
func (t *Tally) Add(other Tally) {
	t.Hits, t.Misses, t.Bytes, t.Reading = t.Hits+other.Hits, t.Misses+other.Misses, t.Bytes+other.Bytes, t.Reading+other.Reading
}

var (
	// ErrFiltered turns a sample away without making it a bad one.
	ErrFiltered = errors.New("a filter turned the sample away")
	// ErrVacant marks a row that waits for a sample to be borrowed.
	ErrVacant = errors.New("the row is vacant")
	// ErrNotFetched has a row loaded whole, and filled anew.
	ErrNotFetched = errors.New("a field was not fetched")
	// ErrFatal marks an error that fails the batch, and must not pass for a bad sample.
	ErrFatal = errors.New("the run cannot go on")
	// ErrMissing means that a sample lacks a field.
	ErrMissing = errors.New("the sample does not have it")
)

// Mismatch is the fault of a sound sample that does not suit the settings. Its message names the cure, which is not to
// skip the sample.
type Mismatch struct{ Err error }

func (m Mismatch) Error() string { return m.Err.Error() }
func (m Mismatch) Unwrap() error { return m.Err }

// Mismatchf formats a Mismatch.
func Mismatchf(format string, args ...any) error { return Mismatch{setting.Errorf(format, args...)} }

// Missing is the fault of a sample that lacks a field which every sample must have.
func Missing(field string) error {
	return InField(field, Mismatchf("%w (leave the field out with {fields}, or leave such samples out with a filter or {on-error skip})", ErrMissing))
}

// InField says which field an error is about, if there is either.
func InField(field string, err error) error {
	if err == nil || field == "" {
		return err
	}
	return fmt.Errorf("field %s: %w", field, err)
}

// CallUser turns a panic in the user's own code into an error.
func CallUser[T any](call func() (T, error)) (value T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return call()
}
