package steps

import (
	"fmt"
	"slices"
	"strings"
)

// maxPixels bounds each size that the steps give a picture.
const maxPixels = 1 << 27

var white = Color{0xff, 0xff, 0xff}

// List is parsed steps. It never changes, so goroutines may share it.
type List struct {
	Settings
	steps []step
}

// String parses to the same steps. The decoded cache has it in its keys, so what it gives must not change.
func (l *List) String() string {
	items := []string{"decode"}
	addIf := func(isSet bool, item string) {
		if isSet {
			items = append(items, item)
		}
	}
	addIf(l.Channels == 1, "grey")
	addIf(l.IgnoresEXIF, "ignore-exif")
	addIf(l.IgnoresAlpha, "ignore-alpha")
	addIf(l.Background != white, fmt.Sprintf("background=%x", l.Background))
	addIf(l.Field != "" && l.Paired == nil, "from="+l.Field)
	addIf(l.Paired != nil, "from="+strings.Join(l.Paired, "+"))
	addIf(l.Paired != nil && l.Field != l.Paired[0], "for "+l.Field) // only Members gives such a list
	addIf(l.TakesAll, "from=*")
	addIf(l.MaskFill != 0, fmt.Sprint("mask-fill=", l.MaskFill))
	for _, s := range l.steps {
		addIf(s.name != "erase", s.text)
	}
	addIf(l.Normalizes, "normalize"+numbersOption("mean", l.Mean)+numbersOption("std", l.Std))
	for _, s := range l.steps {
		addIf(s.name == "erase", s.text)
	}
	addIf(l.PadMultiple > 0, fmt.Sprint("pad=largest:multiple=", l.PadMultiple))
	p := l.Patches
	addIf(p.Side > 0, fmt.Sprintf("patches=%d:merge=%d:frames=%d:count=%d", p.Side, p.Merge, p.Frames, p.Count))
	return strings.Join(items, ",")
}

// Members returns a list for each field of from=a+b, or else the list itself.
func (l *List) Members() (members []*List) {
	if l.Paired == nil {
		return []*List{l}
	}
	for _, field := range l.Paired {
		member := *l
		member.Field = field
		members = append(members, &member)
	}
	return members
}

func numbersOption(name string, values []float32) string {
	if values == nil {
		return ""
	}
	return ":" + name + "=" + strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", "/")
}

// ShapeAfter is the shape that a picture comes out in, or the largest where DrawsShape. It fails where a step cannot take
// the picture, or would leave it past the limit.
func (l *List) ShapeAfter(shape Shape) (_ Shape, err error) {
	for i := 0; i < len(l.steps) && err == nil; i++ {
		shape, err = l.steps[i].shapeAfter(shape)
	}
	return shape, err
}

// DrawsShape reports whether a picture's shape may depend on the draws.
func (l *List) DrawsShape() bool {
	return slices.ContainsFunc(l.steps, func(s step) bool { return s.drawsShape })
}

// FixedShape is the shape that every picture comes out in, if the steps set one.
func (l *List) FixedShape() (shape Shape, ok bool) {
	shape, ok, _ = l.fixedShape() // Parse has checked it
	return shape, ok
}

func (l *List) fixedShape() (shape Shape, ok bool, err error) {
	first := -1
	for i := range l.steps {
		if s := &l.steps[i]; s.drawsShape {
			first = -1
		} else if first < 0 && s.fixesShape() {
			first = i
		}
	}
	if first < 0 {
		return Shape{}, false, nil
	}
	shape, err = (&List{steps: l.steps[first+1:]}).ShapeAfter(l.steps[first].size)
	return shape, true, err
}

// NeededSide is the short side at which stored pictures serve the steps, with the usual margin of 256 for crops of 224. It is
// 0 where the steps depend on a picture's own size.
func (l *List) NeededSide() int {
	at := slices.IndexFunc(l.steps, func(s step) bool { return s.resultShape != nil })
	if at < 0 {
		return 0
	}
	switch s, side := &l.steps[at], max(l.steps[at].size.Width, l.steps[at].size.Height); s.name {
	case "resize", "bucket":
		return side
	case "random-resized-crop":
		return side * 256 / 224
	}
	return 0
}

// MaxErasures is the most boxes that can be erased in one picture.
func (l *List) MaxErasures() (count int) {
	for i := range l.steps {
		if l.steps[i].name == "erase" {
			count += int(l.steps[i].count.high)
		}
	}
	return count
}

// Split returns the steps before the first random one, whose result a cache may keep, and the rest. The first is nil,
// and the rest is all, where those steps would leave the picture at its full size.
func (l *List) Split() (fixed, rest *List) {
	first := slices.IndexFunc(l.steps, func(s step) bool { return s.draws() })
	if first < 0 {
		first = len(l.steps)
	}
	if !slices.ContainsFunc(l.steps[:first], func(s step) bool { return s.resultShape != nil }) {
		return nil, l
	}
	decoding := Settings{Field: l.Field, Paired: l.Paired, Channels: l.Channels, Background: l.Background, IgnoresAlpha: l.IgnoresAlpha, IgnoresEXIF: l.IgnoresEXIF}
	return &List{decoding, l.steps[:first]}, &List{l.Settings, l.steps[first:]}
}

// ShrunkTo returns the steps with one more, before any erase, which scales the long side to so many pixels.
func (l *List) ShrunkTo(side int) *List {
	shrink, _ := parseStep(fmt.Sprintf("resize=%d:side=long", min(max(side, 1), maxSide))) // which is valid
	at := slices.IndexFunc(l.steps, func(s step) bool { return s.name == "erase" })
	if at < 0 {
		at = len(l.steps)
	}
	return &List{l.Settings, slices.Insert(slices.Clone(l.steps), at, shrink)}
}

// IsRandom reports whether the steps can give different results for one picture.
func (l *List) IsRandom() bool {
	return slices.ContainsFunc(l.steps, func(s step) bool { return s.draws() })
}

// Draw adds the list's operations to a drawing. It fails as ShapeAfter does.
func (l *List) Draw(d *Drawing) error {
	for i := range l.steps {
		if _, err := l.steps[i].shapeAfter(d.Shape); err != nil {
			return err
		}
		d.run(&l.steps[i])
	}
	return nil
}
