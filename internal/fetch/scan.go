package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/tarshard"
)

const (
	scannedPartBytes   = 512 << 10
	scannedPartSamples = 1024
)

// Scan yields a shard without an index as loaded parts, which the caller then holds. A fault in the shard is one bad
// sample, and the last unless the scan could go on. A failure to read it ends the sequence with an error.
func (f *Fetcher) Scan(ctx context.Context, shard *dataset.Shard) iter.Seq2[*Part, error] {
	return func(yield func(*Part, error) bool) {
		s := &partScanner{fetcher: f, shard: shard, yield: yield}
		err := s.scan(ctx)
		if failure := (ReadError{}); errors.As(err, &failure) {
			if s.flush() {
				yield(nil, fmt.Errorf("%s: %w", shard.URL(), failure.error))
			}
			return
		}
		if err != nil {
			s.addFault("", fmt.Errorf("%w; the rest of the shard cannot be read", err))
		}
		s.flush()
	}
}

type partScanner struct {
	fetcher *Fetcher
	shard   *dataset.Shard
	yield   func(*Part, error) bool
	part    *Part
	members []catalog.Member // of the sample being added
	parts   int
	stopped bool
}

func (s *partScanner) scan(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := s.fetcher.Stream(ctx, s.shard)
	defer stream.Close()
	scanner, err := tarshard.NewScanner(stream)
	if err != nil {
		return err
	}
	defer scanner.Close()
	defer cancel() // first, as closing the scanner waits for its read
	for !s.stopped {
		sample, err := scanner.Next()
		switch {
		case errors.Is(err, io.EOF):
			s.fetcher.WarnOfLinks(s.shard, scanner.Links())
			return nil
		case errors.Is(err, tarshard.ErrRepeatedField):
			s.addFault(sample.Key, err)
		case err != nil:
			return err
		default:
			if err := s.add(sample); err != nil {
				return ReadError{err}
			}
		}
	}
	return nil
}

// WarnOfLinks says, once a shard, that files were passed over for being links.
func (f *Fetcher) WarnOfLinks(shard *dataset.Shard, links int) {
	if links == 0 {
		return
	}
	if _, warned := f.warnedOfLinks.LoadOrStore(shard, true); !warned {
		f.config.Log.Warn(fmt.Sprintf("%s: %d files are links, which hold no data and are left out (make the tar with --dereference --hard-dereference)", shard.Name, links))
	}
}

func (s *partScanner) begin() {
	if s.part == nil {
		s.part = s.fetcher.newPart(Want{Shard: s.shard, Chunk: s.parts})
		s.part.table = &catalog.Table{}
		s.parts++
		s.part.markDone()
	}
}

func (s *partScanner) addFault(key string, err error) {
	if s.begin(); s.part.faults == nil {
		s.part.faults = map[int32]error{}
	}
	s.part.faults[int32(s.part.Len())] = fmt.Errorf("%s: %w", s.shard.Name, err)
	s.part.table.Add(catalog.Sample{Key: key})
}

func (s *partScanner) add(sample tarshard.Sample) (err error) {
	size := 0
	if fields := s.fetcher.config.Fields; fields != nil {
		sample.Fields = slices.DeleteFunc(sample.Fields, func(field tarshard.Field) bool { return !slices.Contains(fields, field.Name) })
	}
	for _, field := range sample.Fields {
		size += len(field.Data)
	}
	if s.part != nil && (len(s.part.data)+size > cap(s.part.data) || s.part.Len() >= scannedPartSamples) && !s.flush() {
		return nil
	}
	if s.begin(); s.part.data == nil {
		if s.part.data, err = s.fetcher.buffers.Get(min(max(size, scannedPartBytes), size*scannedPartSamples)); err != nil {
			return err
		}
		s.part.data = s.part.data[:0]
	}
	s.members = s.members[:0]
	for _, field := range sample.Fields {
		s.members = append(s.members, catalog.Member{Field: field.Name, Ending: field.Name, Offset: int64(len(s.part.data)), Size: int64(len(field.Data))})
		s.part.data = append(s.part.data, field.Data...)
	}
	s.part.table.Add(catalog.Sample{Key: sample.Key, Members: s.members})
	return nil
}

// flush hands the open part over, and reports whether more are wanted.
func (s *partScanner) flush() bool {
	if part := s.part; part != nil {
		s.part = nil
		if part.chargeForContent(); s.stopped {
			part.Release()
		} else {
			s.stopped = !s.yield(part, nil)
		}
	}
	return !s.stopped
}
