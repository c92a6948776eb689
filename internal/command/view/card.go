package view

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/tarshard"
)

const (
	maxTextBytes = 2000
	maxFields    = 32
	maxPictures  = 7
)

// card shows one sample.
type card struct {
	Key, Shard, Label, Caption string
	Picture                    *picture
	Others                     []*picture
	Views                      []strip
	Fields                     []field
	Faults                     []string
	Sounds                     []player
	Films                      []film
	Turns                      []turn
}

type field struct {
	Name, Note, Text string
	Size             int64
}

type cardMaker struct {
	views        []shownView
	mask         string
	pictureField string // that from= names, if the first view has it
	rng          *seeded.Rand
	classes      *classCounts
	log          *slog.Logger
	isMute       bool
	boxes        []box // of the sample at hand
}

func (m cardMaker) card(shard string, sample tarshard.Sample, fault error) card {
	c := card{Key: sample.Key, Shard: shard}
	if fault != nil {
		c.Faults = []string{fault.Error()}
		return c
	}
	data, _ := sample.Field("json")
	row := gjson.ParseBytes(data)
	c.Turns, m.boxes = turnsIn(row), boxesIn(row)
	// The picture that the reader decodes comes first.
	ranked := slices.SortedStableFunc(slices.Values(sample.Fields), func(a, b tarshard.Field) int {
		return cmp.Or(cmp.Compare(m.rank(a.Name), m.rank(b.Name)), decode.ComparePictureNames(a.Name, b.Name))
	})
	for i, f := range ranked[:min(len(ranked), maxFields)] {
		shown := field{Name: f.Name, Size: int64(len(f.Data))}
		switch name := strings.TrimSuffix(f.Name, ".gz"); {
		case f.Name == m.mask: // it is shown on the views
		case (decode.IsImageField(f.Name) || f.Name == m.pictureField) && i < maxPictures:
			shown.Note = m.addPicture(&c, f, i == 0)
		case f.Name == dataset.ClassField:
			shown.Note, c.Label = classText(f.Data), m.classes.nameOf(classText(f.Data))
		case c.Caption == "" && (name == "txt" || name == "text" || name == "caption"):
			c.Caption = textOf(f)
		case sound.IsField(f.Name) && len(c.Sounds) < maxSounds:
			shown.Note = m.addSound(&c, f)
		case ffmpeg.IsVideo(f.Name, f.Data) && len(c.Films) < maxVideos:
			shown.Note = m.addVideo(&c, f)
		case fields.KindOf(f.Name) == fields.NPY:
			if value, err := fields.Decode(f.Name, f.Data); err != nil {
				c.Faults = append(c.Faults, fmt.Sprintf("%s does not decode: %v", f.Name, err))
			} else if array, ok := value.(fields.Array); ok {
				shown.Note = fmt.Sprint(array.DType, " ", array.Shape)
			}
		default:
			shown.Text = textOf(f)
			if !utf8.ValidString(shown.Text) || strings.ContainsRune(shown.Text, 0) {
				shown.Text = ""
			}
		}
		c.Fields = append(c.Fields, shown)
	}
	m.addViews(&c, sample)
	c.Caption = cmp.Or(c.Caption, clip(row.Get("caption").Str, maxTextBytes))
	return c
}

func (m cardMaker) rank(name string) int {
	switch {
	case name == m.pictureField:
		return math.MinInt
	case !decode.IsImageField(name) || name == m.mask:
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
	if !isMain {
		m.boxes = nil
	}
	shown, err := m.thumbnails([]*decode.Steps{asStored}, []decode.Row{{Picture: decode.File{Data: f.Data}}}, thumbnailSide)
	switch {
	case err != nil:
		c.Faults = append(c.Faults, fmt.Sprintf("%s does not decode: %v", f.Name, err))
		return ""
	case isMain:
		c.Picture = shown.Pictures[0]
	default:
		c.Others = append(c.Others, shown.Pictures[0])
	}
	shown.Pictures[0].Field = f.Name
	return shown.Pictures[0].Shape.String()
}

// addViews shows what the reader would make of the sample, or why it could not.
func (m cardMaker) addViews(c *card, sample tarshard.Sample) {
	for _, view := range m.views {
		shown, err := m.draw(view, sample, c.Picture)
		shown.Name = view.name
		if err == nil {
			c.Views = append(c.Views, shown)
		} else if c.Picture != nil || c.Faults == nil { // or else the picture's own fault says it all
			c.Faults = append(c.Faults, fmt.Sprintf("%s cannot be made: %v", view.name, err))
		}
	}
}

func (m cardMaker) draw(view shownView, sample tarshard.Sample, main *picture) (strip, error) {
	rows := make([]decode.Row, len(view.steps))
	for i, steps := range view.steps {
		row := &rows[i]
		row.Picture.Name, row.Mask.Name = steps.Field, m.mask
		if steps.Field == "" && main == nil {
			return strip{}, errors.New("the sample has no picture")
		} else if steps.Field == "" {
			row.Picture.Name = main.Field
		}
		for _, file := range []*decode.File{&row.Picture, &row.Mask} {
			data, has := sample.Field(file.Name)
			file.Data = data
			if !has && file.Name != "" {
				return strip{}, fmt.Errorf("the sample has no field %s", file.Name)
			}
		}
	}
	return m.thumbnails(view.steps, rows, viewSide)
}
