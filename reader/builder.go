package reader

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/tarshard"
)

// builder makes one batch from its plan.
type builder struct {
	*pipeline
	plan    plan
	batch   *Batch
	classes *classRule
	err     error

	faults   []error // of each row
	decoding sync.WaitGroup
	shape    decode.Shape
	columns  []*column // the image's first, once it has a shape
}

func (p *pipeline) newBuilder(plan plan, classes *classRule) *builder {
	batch := &Batch{Epoch: plan.epoch, Step: plan.step, end: plan.end, pool: p.reader.tensors, freed: p.signal}
	batch.holders.Store(1)
	batch.parts = make([]*fetch.Part, len(plan.items))
	for i, item := range plan.items {
		batch.parts[i] = item.part
	}
	rows := len(plan.items) + plan.padding
	if plan.isFiller {
		rows--
	}
	batch.Samples = make([]Sample, rows)
	return &builder{pipeline: p, plan: plan, batch: batch, classes: classes, err: plan.err, faults: make([]error, len(plan.items))}
}

// gather waits for each sample's bytes, and hands its picture to the decoders.
func (b *builder) gather() error {
	var fields []tarshard.Field // one allocation serves many samples
	for row, item := range b.plan.items {
		if err := item.part.Wait(b.ctx); err != nil {
			return err
		}
		if b.batch.damage == nil {
			b.batch.damage = item.part.Damage()
		}
		listed, data, fault := item.part.Sample(item.sample)
		sample := &b.batch.Samples[row]
		sample.Key, sample.Shard, b.faults[row] = listed.Key, item.part.Shard.Name, fault
		if fault != nil {
			continue
		}
		count := len(listed.Members)
		if len(fields) < count {
			fields = make([]tarshard.Field, count*min(len(b.plan.items)-row, 256))
		}
		sample.Fields, fields = fields[:count:count], fields[count:]
		for i, member := range listed.Members {
			sample.Fields[i] = tarshard.Field{Name: member.Field, Data: data[member.Offset:][:member.Size:member.Size]}
		}
		for _, name := range b.reader.opts.Fields {
			if _, has := sample.Field(name); !has {
				b.fail(row, name, errMissing)
			}
		}
		if b.reader.steps != nil && b.faults[row] == nil {
			if err := b.startDecoding(row); err != nil {
				return err
			}
		}
	}
	if steps := b.reader.steps; steps != nil && b.columns == nil { // every sample is bad
		shape, _ := steps.FixedShape()
		return b.allocate(decode.Shape{Width: max(1, shape.Width), Height: max(1, shape.Height)}, b.wantsClasses(nil))
	}
	return nil
}

var errMissing = errors.New("the sample does not have it")

func (b *builder) fail(row int, field string, err error) {
	sample := &b.batch.Samples[row]
	b.faults[row] = fmt.Errorf("%s: sample %q: field %s: %w", sample.Shard, sample.Key, field, err)
}

// complete closes the gaps that bad samples left, pads the batch, and starts its upload.
func (b *builder) complete() error {
	if err := b.ctx.Err(); err != nil {
		return err
	}
	batch := b.batch
	good := 0
	for row, fault := range b.faults {
		if fault == nil {
			b.copyRow(good, row)
			good++
		} else if !b.plan.isFiller {
			batch.faults = append(batch.faults, fault)
		}
	}
	for row := good; row < len(batch.Samples); row++ {
		if good > 0 {
			b.copyRow(row, row%good)
		} else {
			b.clearRow(row)
		}
		batch.Samples[row].Padding = true
	}
	if b.plan.isFiller {
		for row := range good {
			batch.Samples[row].Padding = true
		}
		batch.damage = nil
	}
	return b.upload()
}

func (b *builder) copyRow(to, from int) {
	if to == from {
		return
	}
	samples := b.batch.Samples
	samples[to] = samples[from]
	samples[to].Fields = slices.Clone(samples[from].Fields)
	for _, c := range b.columns {
		copy(c.row(to), c.row(from))
	}
}

func (b *builder) clearRow(row int) {
	b.batch.Samples[row] = Sample{}
	for _, c := range b.columns {
		clear(c.row(row))
	}
}

func (b *builder) upload() error {
	if b.columns == nil {
		return nil
	}
	batch, rows := b.batch, len(b.batch.Samples)
	for row := range batch.Samples {
		if picture := pictureIn(&batch.Samples[row]); picture != nil {
			picture.Data, batch.Samples[row].Decoded = b.columns[0].row(row), picture.Name
		}
	}
	batch.Tensors = map[string]Tensor{}
	for _, c := range b.columns {
		size := rows * c.rowBytes
		batch.Tensors[c.name] = Tensor{DType: c.dtype, Shape: append([]int{rows}, c.rowShape...), Data: c.buffer.Host()[:size:size], Pointer: c.buffer.Pointer()}
		if err := c.buffer.Upload(size); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) awaitUpload() error {
	err := b.err
	for _, buffer := range b.batch.buffers {
		if err == nil {
			err = buffer.Wait()
		}
	}
	return err
}
