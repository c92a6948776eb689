//go:build cgo

package main

import (
	"context"
	"encoding/json"
	"iter"

	"github.com/shardctl/shardctl/reader"
)

// loader turns a loop over an epoch into one call a batch.
type loader struct {
	reader *reader.Reader
	opts   *reader.Options
	gpu    int // -1 for the host

	isMidEpoch bool // or may be
	pull       func() (*reader.Batch, error, bool)
	stop       func()
	cancel     context.CancelFunc
	fields     fieldBuffer // Python copies a batch's raw fields before its next request, so this lasts until then
}

type position struct {
	Epoch int             `json:"epoch"`
	State json.RawMessage `json:"state"`
}

type batchReply struct {
	Keys     []string               `json:"keys"`
	Valid    int                    `json:"valid"`
	Tensors  map[string]tensorReply `json:"tensors"`
	Position position               `json:"position"`
	IsLast   bool                   `json:"is_last"`
	Numeric  []string               `json:"numeric"` // the values that are numbers or arrays, and were left unstacked
	Fields   map[string]uintptr     `json:"fields"`
	Values   *packed                `json:"values"`
}

func (l *loader) position() position {
	state, _ := l.reader.State()
	return position{l.reader.CurrentEpoch(), state}
}

func (l *loader) endLoop() {
	if l.pull != nil {
		l.stop()
		l.cancel()
		l.pull = nil
	}
}

func (l *loader) move(state json.RawMessage, epoch int) (position, error) {
	l.endLoop()
	if len(state) > 0 {
		l.isMidEpoch = true
		err := l.reader.Restore(state)
		return l.position(), err
	}
	if epoch == l.reader.CurrentEpoch() && l.isMidEpoch {
		l.reader.SetEpoch(epoch + 1) // or it would keep its place within the epoch
	}
	l.reader.SetEpoch(epoch)
	l.isMidEpoch = false
	return l.position(), nil
}

// next returns nil where all that was left of an epoch is a tail that is dropped.
func (l *loader) next(ctx context.Context) (*batchReply, error) {
	loans.collect(true)
	if l.pull == nil {
		var looping context.Context
		looping, l.cancel = context.WithCancel(context.Background())
		l.pull, l.stop = iter.Pull2(l.reader.Epoch(looping))
	}
	defer context.AfterFunc(ctx, l.cancel)()
	l.isMidEpoch = true
	batch, err, more := l.pull()
	if !more || err != nil {
		l.endLoop()
		return nil, err
	}
	reply := &batchReply{Valid: len(batch.Valid()), Position: l.position(), Keys: make([]string, len(batch.Samples))}
	for row := range batch.Samples {
		reply.Keys[row] = batch.Samples[row].Key
	}
	reply.IsLast = reply.Position.Epoch != batch.Epoch
	if reply.Fields, err = l.fields.place(batch, l.opts, reply.IsLast); err != nil {
		return nil, err
	}
	var columns map[string]any
	if columns, reply.Numeric = valueColumns(batch); len(columns) > 0 {
		if reply.Values, err = pack(columns); err != nil {
			return nil, err
		}
	}
	if reply.Tensors = loans.lend(batch, l.gpu); reply.IsLast {
		l.isMidEpoch = false
		l.endLoop() // a caller who counts batches never asks for the end
	}
	return reply, nil
}

func (l *loader) close() error {
	l.endLoop()
	l.fields.free()
	loans.collect(true)
	return l.reader.Close()
}
