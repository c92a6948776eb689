// Package measure makes the built-in columns of samples, from the headers of their fields.
package measure

import (
	"bytes"
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/decode"
)

const maxJSONBytes = 8 << 20

// Builder measures one shard's samples. For each, call Field with every field and then EndSample. The zero value is ready.
type Builder struct {
	columns.Table
	fields  map[string]*field
	keys    *columns.Column
	members text.Members
	plain   [len(columns.Dimensions)]plainColumn
}

// Places in columns.Dimensions.
const (
	width = iota
	height
	seconds
	length
)

// plainColumn, such as width, follows the field of each sample that has the lowest rank.
type plainColumn struct {
	plainValue
	column *columns.Column
	rank   int
	isSet  bool
}

type plainValue struct {
	value      float64
	unmeasured string // why there is no value
}

// videoRank puts videos after pictures and sound files, as --image and --audio do.
const videoRank = 1 << 16

// field remembers a field's columns, so that no sample has to build their names.
type field struct {
	name       string
	kind       fields.Kind
	isPicture  bool
	isVideo    bool
	isSound    bool
	rank       int
	bytes      *columns.Column
	number     *columns.Column // of a field that is one
	shape      *columns.Column
	dimensions [len(columns.Dimensions)]*columns.Column
	members    map[columns.ID]*columns.Column
}

// Reads reports whether more than a field's size is measured.
func Reads(name string) bool {
	kind := fields.KindOf(name)
	return name == dataset.ClassField || decode.IsImageField(name) || kind == fields.JSON || kind == fields.NPY || isSoundOrVideo(name)
}

func (b *Builder) fieldNamed(name string) *field {
	f := b.fields[name]
	if f != nil {
		return f
	}
	if b.fields == nil {
		b.fields, b.keys = map[string]*field{}, b.Column(columns.ID{Name: columns.Key, Kind: columns.Text})
	}
	// The ranks are the reader's: jpg comes before png, which may be its mask, and either before seg.png.
	f = &field{name: strings.Clone(name), kind: fields.KindOf(name), isPicture: decode.IsImageField(name), rank: strings.Count(name, ".")}
	f.isVideo, f.isSound = ffmpeg.IsVideoField(name) || ffmpeg.MayBeVideoField(name), isSoundOrVideo(name)
	if f.isVideo {
		f.rank += videoRank
	} else if strings.HasPrefix(name, "jp") {
		f.rank = -1
	}
	b.fields[f.name] = f
	return f
}

// set finds a column on its first use. It does nothing once the table is full.
func (b *Builder) set(column **columns.Column, prefix, name string, value float64) {
	if *column == nil {
		if prefix != "" {
			name = prefix + "." + name
		}
		*column = b.Column(columns.ID{Name: name, Kind: columns.Number})
		if *column == nil {
			return
		}
		(*column).IsWhole = !strings.HasSuffix(name, columns.Dimensions[seconds])
	}
	(*column).Set(b.Samples, value, "")
}

func (b *Builder) setDimension(f *field, dimension int, value float64) {
	b.set(&f.dimensions[dimension], f.name, columns.Dimensions[dimension], value)
	b.setPlain(f, dimension, plainValue{value: value})
}

func (b *Builder) setPlain(f *field, dimension int, value plainValue) {
	if plain := &b.plain[dimension]; !plain.isSet || f.rank < plain.rank {
		plain.plainValue, plain.rank, plain.isSet = value, f.rank, true
	}
}

// Field measures one field, and keeps none of its bytes. data may be nil unless Reads(name). What is damaged gets no value.
func (b *Builder) Field(name string, size int64, data []byte) {
	f := b.fieldNamed(name)
	b.set(&f.bytes, f.name, "bytes", float64(size))
	if f.isPicture {
		if header, err := picture.ReadHeader(data); err == nil {
			b.setDimension(f, width, float64(header.Upright().Width))
			b.setDimension(f, height, float64(header.Upright().Height))
		}
		return
	}
	if strings.HasSuffix(name, ".gz") && Reads(name) {
		data, _ = fields.Inflate(name, data)
	}
	switch {
	case name == dataset.ClassField:
		if class, err := fields.ParseInteger(data); err == nil {
			b.set(&f.number, "", name, float64(class))
		}
	case f.kind == fields.NPY:
		b.array(f, data)
	case f.isVideo:
		b.video(f, data)
	case f.isSound:
		b.sound(f, data)
	case f.kind == fields.JSON && len(data) <= maxJSONBytes:
		b.jsonMembers(f, data)
	}
}

func (b *Builder) array(f *field, data []byte) {
	array, err := fields.ParseNPY(data)
	if err != nil {
		return
	}
	if len(array.Shape) > 0 {
		b.setDimension(f, length, float64(array.Shape[0]))
		b.setShape(f, array.Shape)
	}
	if number, isNumber := array.Number(); isNumber {
		b.setNumber(f, number)
	}
}

func (b *Builder) setShape(f *field, shape []int) {
	if f.shape == nil {
		f.shape = b.Column(columns.ID{Name: f.name + columns.ShapeEnding, Kind: columns.Text})
		if f.shape == nil {
			return
		}
	}
	text := strconv.Itoa(shape[0])
	for _, size := range shape[1:] {
		text += "x" + strconv.Itoa(size)
	}
	f.shape.Set(b.Samples, 0, text)
}

// setNumber makes a column of a field that is a single number, such as a score.
func (b *Builder) setNumber(f *field, number float64) {
	if math.IsNaN(number) || math.IsInf(number, 0) {
		return
	}
	b.set(&f.number, "", f.name, number)
	if f.number != nil {
		f.number.IsWhole, f.number.IsRounded = false, f.number.IsRounded || math.Abs(number) >= 1<<53
	}
}

func (b *Builder) jsonMembers(f *field, data []byte) {
	data, _ = text.Unicode(data)
	data = bytes.TrimSpace(data)
	if len(data) < 2 || data[0] != '{' || data[len(data)-1] != '}' {
		if number, err := strconv.ParseFloat(string(data[:min(len(data), 64)]), 64); err == nil && len(data) < 64 {
			b.setNumber(f, number)
		}
		return
	}
	if f.members == nil {
		f.members = map[columns.ID]*columns.Column{}
	}
	for name, member := range b.membersOf(data) {
		value, isValue := columns.ValueOf(member)
		if !isValue {
			continue
		}
		kind := value.Kind
		column, isKnown := f.members[columns.ID{Name: name, Kind: kind}]
		if !isKnown {
			if len(b.Columns) >= columns.MaxColumns*3/4 { // the rest is for the other fields
				b.IsTruncated = true
				continue
			}
			column = b.Column(columns.ID{Name: strings.TrimSuffix(f.name, ".gz") + "." + name, Kind: kind})
			f.members[columns.ID{Name: strings.Clone(name), Kind: kind}] = column
		}
		column.SetMeasured(b.Samples, value)
	}
}

// membersOf yields nothing unless the object is JSON. Its texts are valid only for the time being.
func (b *Builder) membersOf(object []byte) iter.Seq2[string, gjson.Result] {
	return func(yield func(string, gjson.Result) bool) {
		borrowed := text.Borrow(object)
		if members, isPlain := b.members.Of(borrowed); isPlain {
			for _, member := range members {
				if !yield(member.Name, member.Value()) {
					return
				}
			}
		} else if parsed, isJSON := text.ParseJSON(borrowed); isJSON {
			parsed.ForEach(func(name, value gjson.Result) bool { return yield(name.Str, value) })
		}
	}
}

// EndSample follows a sample's fields, of which there must be one at least.
func (b *Builder) EndSample(key string) {
	for i := range b.plain {
		plain := &b.plain[i]
		if plain.isSet && plain.unmeasured != "" {
			b.Unmeasured[columns.Dimensions[i]] = plain.unmeasured
		} else if plain.isSet {
			b.set(&plain.column, "", columns.Dimensions[i], plain.value)
		}
		plain.isSet = false
	}
	b.keys.Set(b.Samples, 0, strings.Clone(key))
	b.Samples++
}
