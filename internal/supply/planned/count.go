package planned

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/supply"
)

// counted is what is kept of a round that has been planned.
type counted struct {
	steps int
	next  supply.Place
}

func startOf(at supply.Place) supply.Place {
	return supply.Place{Data: at.Data, Round: supply.Round{Earlier: at.Round.Earlier}}
}

func (s *Supply) remember(at supply.Place, r *round) {
	const mostCounted = 1 << 16
	if section, isPlain := s.sectionAt(at); isPlain {
		s.sections[section.Number] = r.Steps
		return
	}
	if len(s.counted) == mostCounted {
		clear(s.counted)
	}
	s.counted[startOf(at)] = counted{r.Steps, r.next}
}

func (s *Supply) recall(at supply.Place) (c counted, isKnown bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if section, isPlain := s.sectionAt(at); isPlain {
		c.steps, isKnown = s.sections[section.Number]
		c.next = s.placeOf([]int64{section.End}, nil)
		return c, isKnown
	}
	c, isKnown = s.counted[startOf(at)]
	return c, isKnown
}

func (s *Supply) count(ctx context.Context, at supply.Place) (counted, error) {
	if c, isKnown := s.recall(at); isKnown {
		return c, nil
	}
	if err := cmp.Or(at.Round.Err, ctx.Err()); err != nil {
		return counted{}, err
	}
	r, err := s.roundAt(ctx, at)
	if err != nil {
		return counted{}, err
	}
	return counted{r.Steps, r.next}, nil
}

// Count implements indexed.Plan. It plans the sections that have not been counted, in about a third of a second for each
// million samples.
func (s *Supply) Count(ctx context.Context, at supply.Place, most int) (steps int, err error) {
	if _, isPlain := s.sectionAt(at); isPlain && most > 1 {
		if err := s.countSections(ctx); err != nil {
			return 0, err
		}
	}
	for pass := at.Data.Epoch; at.Data.Epoch == pass && steps < most; {
		c, err := s.count(ctx, at)
		if err != nil {
			return 0, err
		}
		steps, at = steps+c.steps-at.Round.Steps, c.next
	}
	return min(steps, most), nil
}

// Advance implements indexed.Plan. It plans the rounds on the way.
func (s *Supply) Advance(at supply.Place, steps, sinceStart int64) supply.Place {
	steps += int64(at.Round.Steps)
	if steps < 0 {
		at, steps = supply.Place{}, sinceStart
	}
	for at = startOf(at); steps > 0; {
		c, err := s.count(context.Background(), at)
		if err != nil {
			at.Round.Err = err
		}
		if err != nil || (c.steps == 0 && at.Round.Earlier == "") { // for the walk to report
			return at
		}
		if steps < int64(c.steps) {
			break
		}
		at, steps = c.next, steps-int64(c.steps)
	}
	at.Round.Steps = int(steps)
	if steps > 0 {
		r, err := s.roundAt(context.Background(), at)
		at.Round.Err = err
		if err == nil {
			at.Round.Columns = r.hash
		}
	}
	return at
}

// countSections counts the steps of every section, once for all ranks of a machine and for later runs.
func (s *Supply) countSections(ctx context.Context) error {
	stream := s.streams[0]
	s.mu.Lock()
	isCounted := len(s.sections) == stream.Sections()
	s.mu.Unlock()
	if isCounted || stream.Sections() == 1 {
		return nil
	}
	datasets := s.Resolved()
	for _, d := range s.Joined {
		datasets = append(datasets, d.Dataset)
	}
	version, err := columns.Version(ctx, datasets...)
	if err != nil { // a web server cannot be listed, so each process counts
		return ctx.Err()
	}
	description := fmt.Sprint(version, s.Save(supply.Position{}), s.layout, RoundSamples)
	counts, err := s.Fetcher.Once(ctx, datasets[0].Shards[0], description, 4*stream.Sections(), func() (counts []byte, _ error) {
		for at := (supply.Place{}); at.Data.Epoch == 0; { // the first pass takes them by their numbers
			c, err := s.count(ctx, at)
			if err != nil {
				return nil, err
			}
			counts, at = binary.LittleEndian.AppendUint32(counts, uint32(c.steps)), c.next
		}
		return counts, nil
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	for number := range len(counts) / 4 {
		s.sections[number] = int(binary.LittleEndian.Uint32(counts[4*number:]))
	}
	return err
}
