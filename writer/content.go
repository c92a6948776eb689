package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"github.com/shardctl/shardctl/tarshard"
)

// Files are read ahead in runs, several at once, which matters on a network disk.
const (
	runBytes   = 1 << 20
	runsAhead  = 16
	bytesAhead = 64 << 20
)

type run struct {
	buffer  []byte
	samples []tarshard.Sample
	done    chan error
}

// contents yields the samples with their files read. Each is valid until the next.
func (s *source) contents(ctx context.Context, samples []sample) iter.Seq2[tarshard.Sample, error] {
	return func(yield func(tarshard.Sample, error) bool) {
		var queue []*run
		defer func() {
			for _, r := range queue {
				<-r.done
			}
		}()
		var spare []byte
		for ahead := 0; len(samples)+len(queue) > 0; {
			for len(samples) > 0 && len(queue) < runsAhead && ahead < bytesAhead {
				count, size := nextRun(samples)
				r, members := &run{buffer: slices.Grow(spare, size)[:size], done: make(chan error, 1)}, samples[:count]
				go func() { r.done <- s.read(r, members) }()
				queue, samples, spare, ahead = append(queue, r), samples[count:], nil, ahead+size
			}
			r := queue[0]
			queue, ahead = queue[1:], ahead-len(r.buffer)
			if err := cmp.Or(<-r.done, context.Cause(ctx)); err != nil {
				yield(tarshard.Sample{}, err)
				return
			}
			for _, sample := range r.samples {
				if !yield(sample, nil) {
					return
				}
			}
			if cap(r.buffer) <= bytesAhead/runsAhead {
				spare = r.buffer[:0]
			}
		}
	}
}

func nextRun(samples []sample) (count, size int) {
	const maxSamples = 256
	for ; count < min(len(samples), maxSamples) && size < runBytes; count++ {
		for _, f := range samples[count].files {
			size += int(f.size)
		}
	}
	return count, size
}

func (s *source) read(r *run, samples []sample) error {
	rest := r.buffer
	for _, listed := range samples {
		loaded := tarshard.Sample{Key: listed.key, Fields: make([]tarshard.Field, len(listed.files))}
		for i, f := range listed.files {
			loaded.Fields[i], rest = tarshard.Field{Name: f.field, Data: rest[:f.size]}, rest[f.size:]
			if f.path == "" {
				copy(loaded.Fields[i].Data, f.text)
			} else if err := readUnchanged(filepath.Join(s.root, f.path), f, loaded.Fields[i].Data); err != nil {
				return err
			}
		}
		r.samples = append(r.samples, loaded)
	}
	return nil
}

func readUnchanged(path string, listed file, data []byte) error {
	opened, err := os.Open(path)
	if err != nil {
		return err
	}
	defer opened.Close()
	_, err = io.ReadFull(opened, data)
	info, statErr := opened.Stat()
	if statErr == nil && (info.Size() != listed.size || info.ModTime().UnixNano() != listed.modified) {
		return fmt.Errorf("%s changed while it was being packed", path)
	}
	if err = errors.Join(err, statErr); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}
