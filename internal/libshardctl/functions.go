//go:build cgo

package libshardctl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shardctl/shardctl/reader"
)

// function describes one of Python's, which goes by its place in the request.
type function struct {
	Kind, Source, Target, Version, Returns string
}

// switchboard passes calls to Python's threads, which come to ask for them. Go never enters the interpreter, which may
// be shutting down.
type switchboard struct {
	calls   chan *call
	closed  chan struct{}
	tickets atomic.Int64
	pending sync.Map // calls by ticket
}

type call struct {
	function  int
	arguments []any
	result    any
	done      chan error
}

var (
	switchboards sync.Map // by the loader's ID
	errClosed    = errors.New("the loader is closed")
)

// connect puts Python's functions in the options.
func connect(id int64, functions []function, opts *reader.Options) {
	s := &switchboard{calls: make(chan *call), closed: make(chan struct{})}
	switchboards.Store(id, s)
	opts.Decoders = map[string]func([]byte) (any, error){}
	for number, f := range functions {
		switch {
		case f.Kind == "decoder":
			opts.Decoders[f.Source] = func(data []byte) (any, error) { return ask[any](s, number, data) }
		case f.Kind == "map" && f.Source == f.Target && isPicture(f.Source, opts):
			opts.Stages = append(opts.Stages, s.repaint(number, f))
		case f.Source == "" && f.Kind != "deterministic":
			opts.Stages = append(opts.Stages, stage(s, number, f, func(sample reader.Sample) any { return sampleAsDict(sample, opts) }))
		default:
			opts.Stages = append(opts.Stages, stage(s, number, f, func(value any) any { return value }))
		}
	}
}

func isPicture(name string, opts *reader.Options) bool {
	if (opts.Video != "" && name == "video") || (opts.Image != "" && (name == "image" || (name == "mask" && opts.Mask != ""))) {
		return true
	}
	return slices.ContainsFunc(opts.Views, func(view reader.View) bool {
		return name == view.Name || (name == view.Name+".mask" && opts.Mask != "")
	})
}

func sampleAsDict(sample reader.Sample, opts *reader.Options) map[string]any {
	dict := map[string]any{"__key__": sample.Key}
	for field := range rawFields(&sample, opts) {
		dict[field.Name] = field.Data
	}
	maps.Insert(dict, values(&sample))
	return dict
}

func stage[In any](s *switchboard, number int, f function, view func(In) any) reader.Stage {
	switch {
	case f.Kind == "map":
		return reader.Map(f.Source, f.Target, func(in In, rng *rand.Rand) (any, error) { return ask[any](s, number, view(in), rng.Uint64()) })
	case f.Kind == "filter":
		return reader.Filter(f.Source, func(in In, rng *rand.Rand) (bool, error) {
			return ask[bool](s, number, view(in), rng.Uint64())
		})
	case f.Returns == "str":
		return deterministic[string](s, number, f)
	case f.Returns == "bytes":
		return deterministic[[]byte](s, number, f)
	}
	return deterministic[reader.Array](s, number, f)
}

func deterministic[Out reader.Cacheable](s *switchboard, number int, f function) reader.Stage {
	return reader.Deterministic(f.Source, f.Target, f.Version, func(in any) (Out, error) { return ask[Out](s, number, in) })
}

// repaint does what a stage in Go does by changing a picture in place.
func (s *switchboard) repaint(number int, f function) reader.Stage {
	return reader.Filter(f.Source, func(picture reader.Array, rng *rand.Rand) (bool, error) {
		result, err := ask[reader.Array](s, number, picture, rng.Uint64())
		if err != nil {
			return false, err
		}
		if result.DType != picture.DType || !slices.Equal(result.Shape, picture.Shape) {
			return false, fmt.Errorf("the function returned %v, and must keep the picture %v", result, picture)
		}
		copy(picture.Data, result.Data)
		return true, nil
	})
}

// ask calls a function, and waits for its result.
func ask[Out any](s *switchboard, function int, arguments ...any) (out Out, err error) {
	c := &call{function: function, arguments: arguments, done: make(chan error, 1)}
	select {
	case s.calls <- c:
	case <-s.closed:
		return out, errClosed
	}
	<-c.done // its arguments have been copied
	select {
	case err = <-c.done:
	case <-s.closed:
		err = errClosed
	}
	if err != nil {
		return out, err
	}
	out, fits := c.result.(Out)
	if !fits {
		return out, errors.New("the function must return numbers or an array, or else what its stage's returns= says")
	}
	return out, nil
}

// exchange takes a thread's last answer, if any, and gives it the next call, or nil once the loader is closed.
func exchange(ctx context.Context, id int64, ticket int64, failure string, payload []byte) (any, error) {
	found, isOpen := switchboards.Load(id)
	if !isOpen {
		return nil, nil
	}
	s := found.(*switchboard)
	if pending, isPending := s.pending.LoadAndDelete(ticket); isPending {
		var err error
		c := pending.(*call)
		if c.result, err = unpack(payload); failure != "" {
			err = errors.New(failure)
		}
		c.done <- err
	}
	for {
		select {
		case c := <-s.calls:
			arguments, err := pack(nil, c.arguments)
			if c.done <- nil; err != nil {
				c.done <- err
				continue
			}
			ticket = s.tickets.Add(1)
			s.pending.Store(ticket, c)
			return []any{ticket, c.function, arguments}, nil
		case <-s.closed:
			return nil, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// disconnect fails the calls under way, so that closing never waits for Python.
func disconnect(id int64) {
	if s, isOpen := switchboards.LoadAndDelete(id); isOpen {
		close(s.(*switchboard).closed)
	}
}
