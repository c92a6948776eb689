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
	return f.ScanWithin(ctx, shard, func(string, int64) error { return nil })
}

// ScanWithin is Scan for a caller with a memory budget. Before it reads a large sample, it calls makeRoom with its key
// and its size, as far as that is known. makeRoom may wait, or end the scan with an error.
func (f *Fetcher) ScanWithin(ctx context.Context, shard *dataset.Shard, makeRoom func(key string, bytes int64) error) iter.Seq2[*Part, error] {
	return func(yield func(*Part, error) bool) {
		s := &partScanner{fetcher: f, shard: shard, makeRoom: makeRoom, yield: yield}
		defer s.dropLarge()
		err := s.scan(ctx)
		if errors.As(err, &ReadError{}) {
			if s.flush() {
				yield(nil, describeScanError(shard, err))
			}
			return
		}
		if err != nil {
			s.addFault("", describeScanError(shard, err))
		}
		s.flush()
	}
}

func describeScanError(shard *dataset.Shard, err error) error {
	if failure, ok := errors.AsType[ReadError](err); ok {
		return fmt.Errorf("%s: %w", shard.URL(), failure.error)
	}
	return fmt.Errorf("%s: %w; the rest of the shard cannot be read", shard.Name, err)
}

type partScanner struct {
	fetcher  *Fetcher
	shard    *dataset.Shard
	makeRoom func(key string, bytes int64) error
	yield    func(*Part, error) bool
	part     *Part
	parts    int
	stopped  bool

	// The sample being read lies in small, from where it is copied into a part, or in large, which becomes a part.
	members      []catalog.Member
	small, large []byte
}

func (s *partScanner) scan(ctx context.Context) error {
	return s.fetcher.scanSamples(ctx, s.shard, s.readField, func(key string, fault error) (more bool, err error) {
		if fault != nil {
			s.addFault(key, fmt.Errorf("%s: %w", s.shard.Name, fault))
		} else if err = s.add(key); err != nil {
			err = ReadError{err}
		}
		s.dropLarge()
		s.members, s.small = s.members[:0], s.small[:0]
		return !s.stopped, err
	})
}

type (
	fieldFunc func(key, field string, size int64, content io.Reader) error
	endFunc   func(key string, fault error) (more bool, err error)
)

// scanSamples calls readField with each wanted field of a sample, and then endSample, with the sample's fault if it has one.
func (f *Fetcher) scanSamples(ctx context.Context, shard *dataset.Shard, readField fieldFunc, endSample endFunc) error {
	if shard.IsTable() {
		return f.scanTable(ctx, shard, readField, endSample)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := f.Stream(ctx, shard)
	defer stream.Close()
	scanner, err := tarshard.NewScanner(stream)
	if err != nil {
		return err
	}
	defer scanner.Close()
	defer cancel() // first, as closing the scanner waits for its read
	splits := f.newSplitFinder(shard)
	visit := func(key, field string, size int64, content io.Reader) error {
		splits.addField(field)
		if f.config.Fields != nil && !slices.Contains(f.config.Fields, field) {
			return nil
		}
		return readField(key, field, size, content)
	}
	for {
		key, fault := scanner.NextFunc(visit)
		if fault == io.EOF { //nolint:errorlint // a wrapped one is the source's own failure
			if err := f.CheckLinks(shard, scanner.Links()); err != nil {
				return ReadError{err}
			}
			return nil
		}
		if fault != nil && !errors.Is(fault, tarshard.ErrRepeatedField) {
			return fault
		}
		if err := splits.endSample(key); err != nil {
			return ReadError{err}
		}
		if more, err := endSample(key, fault); !more || err != nil {
			return err
		}
	}
}

func (s *partScanner) readField(key, field string, size int64, content io.Reader) error {
	start := int64(max(len(s.small), len(s.large)))
	s.members = append(s.members, catalog.Member{Field: field, Ending: field, Offset: start, Size: size})
	if start+size <= largeBytes {
		s.small = slices.Grow(s.small, int(size))[:start+size]
		_, err := io.ReadFull(content, s.small[start:])
		return err
	}
	if err := s.growLarge(key, start+size); err != nil {
		return ReadError{err}
	}
	_, err := io.ReadFull(content, s.large[start:])
	return err
}

// growLarge leaves room for small fields that follow a large one, so that it need not be copied for them.
func (s *partScanner) growLarge(key string, size int64) error {
	const spare = 1 << 20
	f := s.fetcher
	if size <= int64(cap(s.large)) {
		s.large = s.large[:size]
		return nil
	}
	if !s.flush() { // first, so that the caller can let go of an earlier large sample
		return context.Canceled
	}
	if f.config.Memory > 0 && size > f.config.Memory {
		return tooLarge(f.config.Memory, size, 5*size, fmt.Sprintf("sample %q", key))
	}
	if err := s.makeRoom(key, size); err != nil {
		return err
	}
	grown, err := f.buffers.GetLazily(int(size + spare))
	if err != nil {
		return err
	}
	copy(grown, s.small)
	copy(grown, s.large)
	s.dropLarge()
	s.large = grown[:size]
	f.Charge(int64(cap(s.large)))
	return nil
}

func (s *partScanner) takeLarge() (large []byte) {
	large, s.large = s.large, nil
	s.fetcher.Charge(-int64(cap(large)))
	return large
}

func (s *partScanner) dropLarge() {
	if s.large != nil {
		s.fetcher.buffers.Put(s.takeLarge())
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
	s.begin()
	s.part.setFault(int32(s.part.Len()), err)
	s.part.table.Add(catalog.Sample{Key: key})
}

func (s *partScanner) add(key string) (err error) {
	if s.large != nil {
		s.begin()
		s.part.data = s.fetcher.buffers.Clip(s.takeLarge())
		s.part.table.Add(catalog.Sample{Key: key, Members: s.members})
		s.part.chargeForContent()
		return nil
	}
	size := len(s.small)
	if s.part != nil && (len(s.part.data)+size > cap(s.part.data) || s.part.Len() >= scannedPartSamples) && !s.flush() {
		return nil
	}
	s.begin()
	if s.part.data == nil {
		if s.part.data, err = s.fetcher.buffers.Get(min(max(size, scannedPartBytes), size*scannedPartSamples)); err != nil {
			return err
		}
		s.part.data = s.part.data[:0]
	}
	for i := range s.members {
		s.members[i].Offset += int64(len(s.part.data))
	}
	s.part.data = append(s.part.data, s.small...)
	s.part.table.Add(catalog.Sample{Key: key, Members: s.members})
	return nil
}

// flush hands the open part over, and reports whether more are wanted.
func (s *partScanner) flush() bool {
	if part := s.part; part != nil {
		s.part = nil
		part.chargeForContent()
		if s.stopped {
			part.Release()
		} else {
			s.stopped = !s.yield(part, nil)
		}
	}
	return !s.stopped
}
