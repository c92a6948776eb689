// Package stages has the sources that wrap another source, to choose or change its samples.
package stages

import (
	"encoding/binary"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset/keylist"
	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/source"
)

// Selection passes on the wanted fields of the wanted samples. With --part, it passes on only that part's share.
type Selection struct {
	*source.Intake
	from       source.Source
	keep, drop *keylist.List // keep is nil for all
	fields     fieldCounter
}

// Select cuts a source's recordings, converts its media, and applies --where, the lists of keys and fields, and --part.
func Select(in *source.Intake, from source.Source) (source.Source, *Selection) {
	filter, _ := where.Parse(in.Opts.Where) // the options were checked
	cuts, filters := in.HasSegments || in.Opts.CutEvery > 0, filter != nil && !in.IsFiltered
	if in.HasSegments {
		from = segmentStage{in, from}
	}
	if filters && !cuts {
		from = &whereStage{in, from, filter}
	}
	selection := &Selection{Intake: in, from: from, fields: fieldCounter{numbers: map[string]int32{}}, keep: keylist.New(in.Opts.KeepKeys), drop: keylist.New(in.Opts.DropKeys)}
	from = selection
	if cuts || in.Opts.ChangesVideo() {
		from = &mediaStage{Intake: in, from: from}
	}
	if filters && cuts { // it is about the pieces
		from = &whereStage{in, from, filter}
	}
	return from, selection
}

// Each implements source.Source.
func (s *Selection) Each(visit func(*source.Sample) error) error {
	opts, position, recording := s.Opts, 0, ""
	var fieldless source.Tally
	var description []byte
	err := s.from.Each(func(current *source.Sample) error {
		if i := current.Index("cls"); i >= 0 && current.Fields[i].IsClass { // before any is dropped, so that a subset numbers its classes like the whole
			s.Classes.Note(current.Fields[i].Data)
		}
		hasField := func(name string) bool { return current.Index(name) >= 0 }
		if isKept, isDropped := s.keep == nil || s.keep.Has(current.Key, hasField), s.drop.Has(current.Key, hasField); !isKept || isDropped {
			return s.Ctx.Err()
		}
		if opts.Fields != nil {
			current.Fields = slices.DeleteFunc(current.Fields, func(f source.Field) bool { return !opts.Packs(f.Name) })
			if len(current.Fields) == 0 {
				fieldless.Add("%q", current.Key)
				return s.Ctx.Err()
			}
		}
		if opts.SequenceLength == 0 {
			s.fields.count(current)
		}
		if current.Span == nil || current.Span.Recording != recording { // one part takes all of a recording
			position++
		}
		recording = ""
		if current.Span != nil {
			recording = current.Span.Recording
		}
		if opts.Parts > 1 && !s.IsSharedOut {
			description = binary.AppendVarint(append(description[:0], current.Key...), current.Size())
			_, _ = s.WholeDigest.Write(description)
			if (position-1)%opts.Parts != opts.Part {
				return s.Ctx.Err()
			}
		}
		if err := visit(current); err != nil {
			return err
		}
		return s.Ctx.Err()
	})
	if err == nil {
		s.report(fieldless)
	}
	s.from = nil // its list of files is large
	return err
}

// Incomplete is called after Each. It reports missing fields, and returns the sets of fields whose samples are to be left out.
func (s *Selection) Incomplete() (fieldSets map[int32]bool, err error) {
	return s.fields.report(s.Intake)
}

func (s *Selection) report(fieldless source.Tally) {
	s.Skipped += fieldless.Count
	if fieldless.Count > 0 {
		s.Warn("{fields}: left out %s none of them, such as %v", fieldless.Counted("sample that has", "samples that have"), &fieldless)
	}
	for _, warning := range append(s.keep.Warnings("{keep-keys}"), s.drop.Warnings("{drop-keys}")...) {
		if s.IsSharedOut {
			warning = "among this part's samples, " + warning
		}
		s.Warn("%s", warning)
	}
}
