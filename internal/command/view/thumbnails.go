package view

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"html/template"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"math"
	"slices"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

const (
	thumbnailSide, viewSide = 320, 224
	// A picture up to tinySide is kept exact, and enlarged without smoothing.
	tinySide = 96
	// A view with random steps is shown in at least leastDraws, and no view in more than mostDraws.
	leastDraws, mostDraws = 4, 8
)

var asStored, _ = decode.ParseSteps("decode")

type picture struct {
	Field string
	Shape decode.Shape // before it was made a thumbnail
	URL   template.URL
	Tiny  bool
}

// strip is a few results of one view, and the same with their masks laid over them.
type strip struct {
	Name             string
	Pictures, Masked []*picture
}

// shownView has the steps for each picture of a strip.
type shownView struct {
	name  string
	steps []*decode.Steps
}

func parseView(view View) (shownView, error) {
	shown := shownView{name: view.Name}
	for _, text := range view.Steps[:min(len(view.Steps), mostDraws)] {
		steps, err := decode.ParseSteps(text)
		if err != nil {
			return shown, err
		}
		shown.steps = append(shown.steps, steps.Members()...)
	}
	for n := 0; (len(shown.steps) < leastDraws || shown.steps[n].Member() > 0) && slices.ContainsFunc(shown.steps, (*decode.Steps).IsRandom); n++ {
		shown.steps = append(shown.steps, shown.steps[n])
	}
	return shown, nil
}

// thumbnails runs each list of steps on its row's picture, and on its mask if that has a name.
func (m cardMaker) thumbnails(lists []*decode.Steps, rows []decode.Row, side int) (shown strip, err error) {
	shrunk, shapes, seed := slices.Clone(lists), make([]decode.Shape, len(lists)), m.rng.Uint64()
	var field string
	err = routine.Recover(func() (err error) {
		whole := decode.NewViews(lists...)
		for i := range rows {
			if shapes[i], field, err = whole.ShapeOf(i, rows, seed); err != nil {
				return err
			}
			if max(shapes[i].Width, shapes[i].Height) > side {
				shrunk[i] = lists[i].ShrunkTo(side)
			}
		}
		views := decode.NewViews(shrunk...)
		for i := range rows {
			shape, _, _ := views.ShapeOf(i, rows, seed) // which is smaller than one that has passed
			rows[i].Shape, rows[i].Pixels = shape, make([]byte, shrunk[i].Bytes(shape))
			if rows[i].Mask.Name != "" {
				rows[i].MaskPixels = make([]byte, shape.Width*shape.Height)
			}
		}
		field, err = views.NewDecoder(m.log).DecodeViews(rows, seed, nil)
		return err
	})
	if err != nil && field != "" {
		err = fmt.Errorf("field %s: %w", field, err)
	}
	for i := 0; i < len(rows) && err == nil; i++ {
		pixels := paint(&rows[i], lists[i])
		if lists[i].Member() == 0 {
			outline(pixels, m.boxes, rows[i].Geometry().Matrix)
		}
		shown.Pictures = append(shown.Pictures, encode(pixels, rows[i].Picture.Name, shapes[i]))
		if rows[i].MaskPixels != nil {
			tint(pixels, rows[i].MaskPixels)
			shown.Masked = append(shown.Masked, encode(pixels, rows[i].Mask.Name, shapes[i]))
		}
	}
	return shown, err
}

// paint shows a result without its normalizing, and its erased boxes in about the colours that they stand for.
func paint(row *decode.Row, steps *decode.Steps) *image.RGBA {
	pixels := image.NewRGBA(image.Rect(0, 0, row.Shape.Width, row.Shape.Height))
	for i, channels := 0, steps.Channels(); i < row.Shape.Width*row.Shape.Height; i++ {
		from := row.Pixels[i*channels:]
		pixels.Pix[4*i], pixels.Pix[4*i+1], pixels.Pix[4*i+2], pixels.Pix[4*i+3] = from[0], from[1%channels], from[2%channels], 0xff
	}
	for _, box := range row.Erasures {
		rng, levels := seeded.New(uint64(box.NoiseSeed)), [3]byte{}
		for i := range int(box.Width * box.Height) {
			for c := 0; c < len(levels) && (i == 0 || (box.NoiseSeed != 0 && !box.IsOneColor)); c++ {
				levels[c] = levelOf(box.Value[c], c, steps)
				if box.NoiseSeed != 0 {
					levels[c] = byte(rng.Uint64())
				}
			}
			pixels.SetRGBA(int(box.X)+i%int(box.Width), int(box.Y)+i/int(box.Width), color.RGBA{levels[0], levels[1], levels[2], 0xff})
		}
	}
	return pixels
}

// levelOf undoes normalizing, with ImageNet's numbers for grey where the steps have none of their own.
func levelOf(value float32, channel int, steps *decode.Steps) byte {
	pick := func(values []float32, otherwise float32) float32 {
		if len(values) == 0 {
			return otherwise
		}
		return values[channel%len(values)]
	}
	if steps.Normalizes() {
		value = 255 * (value*pick(steps.Std, 0.226) + pick(steps.Mean, 0.449))
	}
	return byte(min(max(value, 0), 255))
}

// tint gives each value of a mask a colour, far round the wheel from that of the value before. 0 only darkens.
func tint(pixels *image.RGBA, mask []byte) {
	const goldenAngle = 2.39996
	var colors [256][3]int
	for value := 1; value < len(colors); value++ {
		for c := range colors[value] {
			colors[value][c] = int(128 + 127*math.Cos(goldenAngle*float64(value-1)-2*math.Pi/3*float64(c)))
		}
	}
	for i, value := range mask {
		for c, level := range colors[value] {
			pixels.Pix[4*i+c] = byte((2*int(pixels.Pix[4*i+c]) + 3*level) / 5)
		}
	}
}

func encode(pixels *image.RGBA, field string, shape decode.Shape) *picture {
	p := &picture{Field: field, Shape: shape, Tiny: max(shape.Width, shape.Height) <= tinySide}
	var file bytes.Buffer
	format := "jpeg"
	if p.Tiny { // neither can fail on a thumbnail in memory
		format, _ = "png", png.Encode(&file, pixels)
	} else {
		_ = jpeg.Encode(&file, pixels, &jpeg.Options{Quality: 82})
	}
	// These are pixels that we encoded, and none of the dataset's own bytes.
	p.URL = template.URL("data:image/" + format + ";base64," + base64.StdEncoding.EncodeToString(file.Bytes()))
	return p
}
