package view

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html/template"
	"image"
	"image/jpeg"
	"image/png"
	"io"
	"log/slog"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/tarshard"
)

const (
	thumbnailSide = 320
	// A picture up to tinySide is kept exact, and enlarged without smoothing.
	tinySide     = 96
	maxTextBytes = 2000
	maxFields    = 32
	maxPictures  = 7
)

// card shows one sample.
type card struct {
	Key, Shard, Label, Caption string
	Picture                    *picture
	Others                     []*picture
	Fields                     []field
	Faults                     []string
}

type field struct {
	Name, Note, Text string
	Size             int64
}

type picture struct {
	Field string
	Shape decode.Shape // before it was made a thumbnail
	URL   template.URL
	Tiny  bool
}

type cardMaker struct {
	steps        string
	pictureField string // that from= names, if the steps have it
	rng          *seeded.Rand
	classes      *classCounts
	log          *slog.Logger
}

func (m cardMaker) card(shard string, sample tarshard.Sample, fault error) card {
	c := card{Key: sample.Key, Shard: shard}
	if fault != nil {
		c.Faults = []string{fault.Error()}
		return c
	}
	// The picture that the reader decodes comes first.
	ranked := slices.SortedStableFunc(slices.Values(sample.Fields), func(a, b tarshard.Field) int { return cmp.Compare(m.rank(a.Name), m.rank(b.Name)) })
	for i, f := range ranked[:min(len(ranked), maxFields)] {
		shown := field{Name: f.Name, Size: int64(len(f.Data))}
		switch name := strings.TrimSuffix(f.Name, ".gz"); {
		case (decode.IsImageField(f.Name) || f.Name == m.pictureField) && i < maxPictures:
			shown.Note = m.addPicture(&c, f, i == 0)
		case f.Name == dataset.ClassField:
			shown.Note, c.Label = classText(f.Data), m.classes.nameOf(classText(f.Data))
		case c.Caption == "" && (name == "txt" || name == "text" || name == "caption"):
			c.Caption = textOf(f)
		case fields.KindOf(f.Name) == fields.NPY:
			if value, err := fields.Decode(f.Name, f.Data); err != nil {
				c.Faults = append(c.Faults, fmt.Sprintf("%s does not decode: %v", f.Name, err))
			} else if array, ok := value.(fields.Array); ok {
				shown.Note = fmt.Sprint(array.DType, " ", array.Shape)
			}
		default:
			if shown.Text = textOf(f); !utf8.ValidString(shown.Text) || strings.ContainsRune(shown.Text, 0) {
				shown.Text = ""
			}
		}
		c.Fields = append(c.Fields, shown)
	}
	var described struct{ Caption string }
	if data, has := sample.Field("json"); has && c.Caption == "" && json.Unmarshal(data, &described) == nil {
		c.Caption = clip(described.Caption, maxTextBytes)
	}
	return c
}

func (m cardMaker) rank(name string) int {
	switch {
	case name == m.pictureField:
		return math.MinInt
	case !decode.IsImageField(name):
		return math.MaxInt
	case strings.HasPrefix(name, "jp"):
		return -1
	}
	return strings.Count(name, ".")
}

// textOf returns the start of a field, inflated if it is named so.
func textOf(f tarshard.Field) string {
	data := f.Data[:min(len(f.Data), maxTextBytes+1)]
	if strings.HasSuffix(f.Name, ".gz") {
		if inflated, err := gzip.NewReader(bytes.NewReader(f.Data)); err == nil {
			data, _ = io.ReadAll(io.LimitReader(inflated, maxTextBytes+1)) // what there is can be shown
		}
	}
	return strings.TrimSpace(strings.TrimPrefix(clip(string(data), maxTextBytes), "\ufeff"))
}

// clip cuts between characters.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for end := limit - utf8.UTFMax; limit > end && !utf8.RuneStart(text[limit]); {
		limit--
	}
	return text[:limit] + "…"
}

// addPicture returns the size of the picture as it is stored.
func (m cardMaker) addPicture(c *card, f tarshard.Field, isMain bool) (size string) {
	steps := "decode"
	if isMain { // normalizing changes only the numbers that stand for a picture
		steps = decode.Unnormalized(m.steps)
	}
	err := routine.Recover(func() error {
		_, stored, err := plan("decode", f.Data)
		if err != nil {
			return err
		}
		size = stored.String()
		thumbnail, err := m.thumbnail(steps, f)
		if err == nil && isMain {
			c.Picture = thumbnail
		} else if err == nil {
			c.Others = append(c.Others, thumbnail)
		}
		return err
	})
	if err != nil {
		c.Faults = append(c.Faults, fmt.Sprintf("%s does not decode: %v", f.Name, err))
	}
	return size
}

func plan(text string, data []byte) (steps *decode.Steps, shape decode.Shape, err error) {
	if steps, err = decode.ParseSteps(text); err == nil {
		shape, err = steps.ShapeOf(data)
	}
	return steps, shape, err
}

func (m cardMaker) thumbnail(text string, f tarshard.Field) (*picture, error) {
	steps, shape, err := plan(text, f.Data)
	long, short := max(shape.Width, shape.Height), min(shape.Width, shape.Height)
	p := &picture{Field: f.Name, Shape: shape, Tiny: long <= tinySide}
	if err == nil && long > thumbnailSide {
		steps, shape, err = plan(fmt.Sprintf("%s,resize=%d", text, max(1, short*thumbnailSide/long)), f.Data)
	}
	if err != nil {
		return nil, err
	}
	decoded := make([]byte, steps.Bytes(shape))
	if err := decode.NewDecoder(steps, m.log).Decode(decoded, shape, f.Data, m.rng); err != nil {
		return nil, err
	}
	pixels := image.NewRGBA(image.Rect(0, 0, shape.Width, shape.Height))
	for i, channels := 0, steps.Channels(); i < shape.Width*shape.Height; i++ {
		from := decoded[i*channels:]
		pixels.Pix[4*i], pixels.Pix[4*i+1], pixels.Pix[4*i+2], pixels.Pix[4*i+3] = from[0], from[1%channels], from[2%channels], 0xff
	}
	var file bytes.Buffer
	format := "jpeg"
	if p.Tiny {
		format, err = "png", png.Encode(&file, pixels)
	} else {
		err = jpeg.Encode(&file, pixels, &jpeg.Options{Quality: 82})
	}
	// These are pixels that we encoded, and none of the dataset's own bytes.
	p.URL = template.URL("data:image/" + format + ";base64," + base64.StdEncoding.EncodeToString(file.Bytes()))
	return p, err
}
