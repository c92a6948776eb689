package writer

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/keylist"
)

// selection passes on the samples and fields that are wanted, and of those this part's.
type selection struct {
	*intake
	from       source
	keep, drop *keylist.List // keep is nil for all
	census     census
}

func newSelection(in *intake, from source) *selection {
	return &selection{intake: in, from: from, keep: keylist.New(in.opts.KeepKeys), drop: keylist.New(in.opts.DropKeys)}
}

func (s *selection) each(visit func(*sample) error) error {
	opts, position := s.opts, 0
	var fieldless tally
	var description []byte
	err := s.from.each(func(current *sample) error {
		if i := current.index("cls"); i >= 0 && current.fields[i].isClass { // so that a subset has the whole's numbers
			s.classes.see(current.fields[i].data)
		}
		hasField := func(name string) bool { return current.index(name) >= 0 }
		if isKept, isDropped := s.keep == nil || s.keep.Has(current.key, hasField), s.drop.Has(current.key, hasField); !isKept || isDropped {
			return s.ctx.Err()
		}
		if opts.Fields != nil {
			current.fields = slices.DeleteFunc(current.fields, func(f field) bool { return !isWanted(opts.Fields, f.name) })
			if len(current.fields) == 0 {
				fieldless.add("%q", current.key)
				return s.ctx.Err()
			}
		}
		if opts.SequenceLength == 0 {
			s.census.count(current)
		}
		if position++; opts.Parts > 1 && !s.isShared {
			description = binary.AppendVarint(append(description[:0], current.key...), current.size())
			if _, _ = s.whole.Write(description); (position-1)%opts.Parts != opts.Part {
				return s.ctx.Err()
			}
		}
		if err := visit(current); err != nil {
			return err
		}
		return s.ctx.Err()
	})
	if err == nil {
		s.report(fieldless)
	}
	s.from = nil // its list of files is large
	return err
}

func isWanted(fields []string, name string) bool {
	return slices.ContainsFunc(fields, func(wanted string) bool { return strings.EqualFold(wanted, name) })
}

func (s *selection) report(fieldless tally) {
	if s.skipped += fieldless.count; fieldless.count > 0 {
		s.warn("--fields: left out %s none of them, such as %v", fieldless.counted("sample that has", "samples that have"), &fieldless)
	}
	for _, warning := range append(s.keep.Warnings("--keep-keys"), s.drop.Warnings("--drop-keys")...) {
		if s.isShared {
			warning = "among this part's samples, " + warning
		}
		s.warn("%s", warning)
	}
}
