//go:build cgo

package libshardctl

import (
	"context"

	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/tarshard"
	"github.com/shardctl/shardctl/writer"
)

// groupBytes is how much a Writer gathers before it is written, which happens while Python makes the next samples.
const groupBytes = 2 << 20

// groupWriter refuses a bad sample at once, and reports a failure to write with a later one.
type groupWriter struct {
	*writer.Writer
	isAppending bool // so that only the Writer can judge a key

	group   []tarshard.Sample
	bytes   int
	lastKey string
	written chan error // nil unless a group is being written
	err     error
}

// unpackSample takes a list of the key, and then each field's name and content.
func unpackSample(payload []byte) (tarshard.Sample, error) {
	list, err := new(wire).unpack(payload)
	if err != nil {
		return tarshard.Sample{}, err
	}
	return sampleOf(list.([]any)[0].(string), list.([]any)[1:]), nil
}

// tryAdd never waits. If it returns false it has done nothing, and write has to be asked.
func (w *groupWriter) tryAdd(payload []byte) bool {
	if w.isAppending || w.err != nil || w.bytes+len(payload) > groupBytes {
		return false
	}
	return w.add(payload) == nil
}

func (w *groupWriter) add(payload []byte) error {
	const bytesAroundSample = 512
	sample, err := unpackSample(payload)
	if err == nil {
		err = sample.Check(w.lastKey)
	}
	if err == nil {
		w.group, w.bytes, w.lastKey = append(w.group, sample), w.bytes+len(payload)+bytesAroundSample, sample.Key
	}
	return err
}

func (w *groupWriter) write(payload []byte) error {
	if w.isAppending {
		sample, err := unpackSample(payload)
		if err != nil {
			return err
		}
		return w.Write(sample)
	}
	if err := w.await(); err != nil {
		return err
	}
	err := w.add(payload)
	w.startGroup()
	return err
}

func (w *groupWriter) startGroup() {
	group, written := w.group, make(chan error, 1)
	w.group, w.bytes, w.written = nil, 0, written
	go func() {
		written <- routine.Recover(func() (err error) {
			for i := 0; i < len(group) && err == nil; i++ {
				err = w.Write(group[i])
			}
			return err
		})
	}()
}

func (w *groupWriter) await() error {
	if w.written != nil {
		w.err, w.written = <-w.written, nil
	}
	return w.err
}

func (w *groupWriter) commit() (writer.Result, error) {
	if w.await() == nil {
		w.startGroup()
	}
	if err := w.await(); err != nil {
		return writer.Result{}, err
	}
	return w.Close()
}

func (w *groupWriter) abort(stopWriting context.CancelFunc) {
	stopWriting()
	_ = w.await() // it was cancelled
	w.Abort()
}
