//go:build cgo

package libshardctl

import (
	"context"
	"encoding/json"
	"iter"
	"slices"
	"unsafe"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/bufpool"
	"github.com/shardctl/shardctl/reader"
)

// loader turns a loop over an epoch into one call a batch.
type loader struct {
	reader *reader.Reader
	opts   *reader.Options
	kept   []string
	gpu    int // -1 for the host

	isMidEpoch bool // or may be
	pull       func() (*reader.Batch, error, bool)
	stop       func()
	cancel     context.CancelFunc
	fields     fieldBuffer // Python copies a batch's raw fields before its next request, so this lasts until then
	reply      openReply   // likewise
	wire       wire        // likewise
}

type position struct {
	Epoch int             `json:"epoch"`
	State json.RawMessage `json:"state"`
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
func (l *loader) next(ctx context.Context) (any, error) {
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
	ahead, isPacked := output.Public.PreparedOf(batch).(*packedAhead)
	if !isPacked {
		ahead = packAhead(unsafe.Slice((*output.Sample)(unsafe.SliceData(batch.Samples)), len(batch.Samples)), l.opts)
	}
	defer packedAheadPool.Put(ahead)
	position := l.position()
	isLast := position.Epoch != batch.Epoch
	if isLast {
		l.isMidEpoch = false
		defer l.endLoop() // a caller who counts batches never asks for the end
	}
	fields, err := l.fields.place(ahead, len(batch.Samples), isLast)
	if err != nil {
		return nil, err
	}
	var collated any
	if len(batch.Samples) > 0 {
		collated = batch.Samples[0].Values[collatedName]
		delete(batch.Samples[0].Values, collatedName)
	}
	if err := l.resetWire(); err != nil {
		return nil, err
	}
	packed, err := l.wire.pack(beginReply(l.reply, "result"), map[string]any{ // now, while the batch is valid
		"keys": ahead.keys, "valid": len(batch.Valid()), "position": position, "is_last": isLast,
		"fields": fields, "values": valueColumns(batch, &l.opts.External), "collated": collated, "kept": l.keptFields(batch), "tensors": loans.lend(batch, l.gpu),
	})
	l.reply = openReply(packed)
	return l.reply, err
}

// keptFields has, for each sample, names and contents in turn.
func (l *loader) keptFields(batch *reader.Batch) (rows []any) {
	for row := 0; l.kept != nil && row < len(batch.Samples); row++ {
		var kept []any
		for _, field := range batch.Samples[row].Stored {
			if slices.ContainsFunc(l.kept, func(pattern string) bool { return pattern == "*" || pattern == field.Name }) {
				kept = append(kept, field.Name, field.Data)
			}
		}
		rows = append(rows, kept)
	}
	return rows
}

// resetWire makes room for arrays like those of the last reply.
func (l *loader) resetWire() (err error) {
	if wanted := l.wire.wanted; wanted > len(l.wire.memory) {
		bufpool.Unmap(l.wire.memory)
		l.wire.memory, err = bufpool.Map(wanted + wanted/4)
	}
	l.wire.wanted = 0
	return err
}

func (l *loader) close() error {
	l.endLoop()
	l.fields.free()
	bufpool.Unmap(l.wire.memory)
	loans.collect(true)
	return l.reader.Close()
}
