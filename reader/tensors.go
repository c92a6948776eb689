package reader

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/guard"
	"github.com/shardctl/shardctl/internal/seeded"
	"github.com/shardctl/shardctl/tarshard"
)

const (
	imageTensor = "image"
	classTensor = "cls"
	classBytes  = 8
)

// column is a tensor being filled.
type column struct {
	name, dtype string
	rowShape    []int
	rowBytes    int
	buffer      gpuupload.Buffer
}

func (c *column) row(n int) []byte { return c.buffer.Host()[n*c.rowBytes:][:c.rowBytes:c.rowBytes] }

// classRule says whether batches have the tensor "cls". That must not vary within a run.
type classRule struct{ decided, wanted bool }

// pictureIn picks the sample's picture: "jpg" before "png", which may be its mask, and either before "seg.png".
func pictureIn(sample *Sample) *tarshard.Field {
	var best *tarshard.Field
	rank := func(field *tarshard.Field) int {
		if strings.HasPrefix(field.Name, "jp") {
			return -1
		}
		return strings.Count(field.Name, ".")
	}
	for i := range sample.Fields {
		if field := &sample.Fields[i]; decode.IsImageField(field.Name) && (best == nil || rank(field) < rank(best)) {
			best = field
		}
	}
	return best
}

// wantsClasses goes by the settings, the manifests, or else the first sound sample.
func (b *builder) wantsClasses(sample *Sample) bool {
	switch r := b.reader; {
	case r.opts.Fields != nil:
		return slices.Contains(r.opts.Fields, classTensor)
	case r.order != nil:
		return !slices.ContainsFunc(r.datasets, func(d fetch.Dataset) bool { _, has := d.Fields[classTensor]; return !has })
	case !b.classes.decided && sample != nil:
		_, b.classes.wanted = sample.Field(classTensor)
		b.classes.decided = true
	}
	return b.classes.wanted
}

// startDecoding returns an error only where the whole batch fails.
func (b *builder) startDecoding(row int) error {
	sample := &b.batch.Samples[row]
	picture := pictureIn(sample)
	if picture == nil {
		b.faults[row] = fmt.Errorf("%s: sample %q: it has no picture for --image (a field such as jpg, png or webp)", sample.Shard, sample.Key)
		return nil
	}
	if b.columns == nil {
		shape, fixed := b.reader.steps.FixedShape()
		if !fixed {
			var err error
			if shape, err = b.reader.steps.ShapeOf(picture.Data); err != nil {
				b.fail(row, picture.Name, err)
				return nil
			}
		}
		if err := b.allocate(shape, b.wantsClasses(sample)); err != nil {
			return err
		}
	}
	if len(b.columns) > 1 {
		class, err := parseClass(sample)
		if err != nil {
			b.fail(row, classTensor, err)
			return nil
		}
		binary.NativeEndian.PutUint64(b.columns[1].row(row), uint64(class))
	}
	b.decoding.Add(1)
	b.rows <- rowJob{b, row, picture}
	return nil
}

func parseClass(sample *Sample) (int64, error) {
	text, has := sample.Field(classTensor)
	if !has {
		return 0, errMissing
	}
	class, err := strconv.ParseInt(string(bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a whole number", text)
	}
	return class, nil
}

func (b *builder) allocate(shape decode.Shape, withClasses bool) (err error) {
	steps, memory := b.reader.steps, b.reader.opts.Memory
	image := &column{name: imageTensor, dtype: "uint8", rowShape: []int{shape.Height, shape.Width, 3}, rowBytes: steps.Bytes(shape)}
	if steps.Normalizes() {
		image.dtype = "float32"
	}
	if size := int64(image.rowBytes) * int64(len(b.batch.Samples)); size > memory {
		return tooSmall(memory, 2*size, fmt.Sprintf("two batches of %v pictures", shape), "lower --batch")
	}
	if b.shape, b.columns = shape, []*column{image}; withClasses {
		b.columns = append(b.columns, &column{name: classTensor, dtype: "int64", rowBytes: classBytes})
	}
	for _, c := range b.columns {
		if c.buffer, err = b.batch.pool.get(c.rowBytes * len(b.batch.Samples)); err != nil {
			return err
		}
		b.batch.buffers = append(b.batch.buffers, c.buffer)
	}
	return nil
}

type rowJob struct {
	builder *builder
	row     int
	picture *tarshard.Field
}

func (p *pipeline) decodeRows() {
	decoder := decode.NewDecoder(p.reader.steps, p.reader.opts.Logger)
	for job := range p.rows {
		if b := job.builder; p.ctx.Err() == nil {
			if err := guard.Do(func() error { // one odd file must not end a run that skips bad samples
				return decoder.Decode(b.columns[0].row(job.row), b.shape, job.picture.Data, seeded.New(b.plan.items[job.row].seed))
			}); err != nil {
				b.fail(job.row, job.picture.Name, err)
			}
		}
		job.builder.decoding.Done()
	}
}
