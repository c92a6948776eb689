package writer

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/image/draw"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// pictureStage checks, shrinks and marks pictures.
type pictureStage struct {
	*intake
	from source

	whole, resized *decode.Steps
	workers        chan *pictureWorker // one for each core
}

type pictureWorker struct {
	whole, resized *decode.Decoder
	pixels         []byte
}

func (p *pictureStage) each(visit func(*sample) error) (err error) {
	if p.whole, err = decode.ParseSteps("decode"); err != nil {
		return err
	}
	if p.resized, err = decode.ParseSteps(fmt.Sprint("resize=", max(1, p.opts.Resize))); err != nil {
		return err
	}
	p.workers = make(chan *pictureWorker, runtime.GOMAXPROCS(0))
	for range cap(p.workers) {
		p.workers <- &pictureWorker{whole: decode.NewDecoder(p.whole, p.opts.Logger), resized: decode.NewDecoder(p.resized, p.opts.Logger)}
	}
	samples, pictures := 0, 0
	var unscaled tally
	isWanted := func(name string) bool {
		return decode.IsImageField(name) || (p.opts.Resize > 0 && mayHoldCoordinates(name))
	}
	err = p.eachLoaded(p.from, isWanted, func(s *sample) func() error {
		count, isShrunk, fault := p.treat(s)
		coordinates := -1
		if isShrunk {
			coordinates = slices.IndexFunc(s.fields, holdsCoordinates)
		}
		return func() error {
			samples, pictures = samples+1, pictures+count
			if coordinates >= 0 {
				unscaled.add("%s.%s", s.key, s.fields[coordinates].name)
			}
			switch {
			case fault == nil:
				return visit(s)
			case !p.opts.Check:
				return fmt.Errorf("%w (--check leaves such samples out)", fault)
			}
			p.broken = append(p.broken, s.key)
			p.warn("left out %v", fault)
			return nil
		}
	})
	if err == nil && samples > 0 && pictures == 0 {
		p.warn("the source has no pictures to check, resize or mark")
	}
	if err == nil && unscaled.count > 0 {
		p.warn("--resize does not scale boxes or points, and shrank the pictures of %s with some, such as %s (if they are in pixels, pack without --resize)",
			english.Plural(unscaled.count, "sample", ""), &unscaled)
	}
	return err
}

// coordinateNames finds the names that COCO, VOC, LabelMe and their like give to places in a picture.
var coordinateNames = regexp.MustCompile(`(?i)<bndbox>|"x_?min"\s*:|"(\w*_)?((b|bnd|bounding)?box(es|2d)?|(key)?points|landmarks|polygons?|segmentation)(_\w*)?"\s*:\s*(\{|\[\s*[^]\s])`)

func mayHoldCoordinates(name string) bool {
	return strings.HasSuffix(name, "json") || strings.HasSuffix(name, "xml")
}

func holdsCoordinates(f field) bool {
	return mayHoldCoordinates(f.name) && coordinateNames.Match(f.data)
}

func (p *pictureStage) treat(s *sample) (pictures int, isShrunk bool, err error) {
	worker := <-p.workers
	defer func() { p.workers <- worker }()
	var origins []decode.Origin
	for _, f := range s.fields {
		if decode.IsImageField(f.name) {
			origin, _ := p.whole.OriginOf(f.data) // shrink reports a bad header
			origins = append(origins, origin)
			isShrunk = isShrunk || p.isTooLarge(origin)
		}
	}
	pictures = len(origins)
	for i := range s.fields {
		f := &s.fields[i]
		if !decode.IsImageField(f.name) {
			continue
		}
		var changed field
		if err := routine.Recover(func() (err error) { changed, err = p.rewrite(worker, *f, origins); return err }); err != nil {
			if f.path != "" {
				return pictures, false, fmt.Errorf("%s: %w", f.path, err)
			}
			return pictures, false, fmt.Errorf("%s.%s: %w", s.key, f.name, err)
		}
		switch {
		case changed.data != nil && s.index(changed.name) >= 0:
			*f = inline(f.name, changed.data) // pictures are told by content
		case changed.data != nil:
			*f = changed
		case p.isRemote():
			*f = inline(f.name, f.data) // so that it is not fetched again
		}
	}
	return pictures, isShrunk, nil
}

func (p *pictureStage) isTooLarge(origin decode.Origin) bool {
	return p.opts.Resize > 0 && min(origin.Width, origin.Height) > p.opts.Resize
}

// rewrite returns nothing for a picture that stays as it is. origins describes all the pictures of its sample.
func (p *pictureStage) rewrite(w *pictureWorker, f field, origins []decode.Origin) (changed field, err error) {
	if p.opts.Check || p.opts.Resize > 0 {
		changed, err = p.shrink(w, f, origins)
	}
	if err != nil || !p.opts.RestartMarkers {
		return changed, err
	}
	if changed.data != nil {
		f = changed
	}
	data, err := decode.AddRestartMarkers(f.data)
	return inline(f.name, data), err
}

// shrink returns nothing for a picture that is small enough. A PNG stays one, as does what lies beside another picture
// and is no JPEG, since it may be a mask; others become JPEGs.
func (p *pictureStage) shrink(w *pictureWorker, f field, origins []decode.Origin) (shrunk field, err error) {
	origin, err := p.whole.OriginOf(f.data)
	if err != nil {
		return field{}, err
	}
	if !p.isTooLarge(origin) {
		shape, err := p.whole.ShapeFor(origin)
		if err == nil && p.opts.Check {
			err = w.decode(w.whole, p.whole.Bytes(shape), shape, f.data)
		}
		return field{}, err
	}
	orientation, hasCompany := orientationOf(origin, origins), len(origins) > 1
	cut := strings.LastIndexByte(f.name, '.') + 1
	isJPEG := bytes.HasPrefix(f.data, []byte("\xff\xd8"))
	if ending := f.name[cut:]; !isJPEG && (ending == "png" || (hasCompany && ending != "jpg" && ending != "jpeg")) {
		stored, err := p.resized.ShapeFor(decode.Origin{Shape: origin.Shape})
		if err != nil {
			return field{}, err
		}
		data, err := shrinkLosslessly(f.data, stored, orientation, hasCompany)
		return inline(f.name[:cut]+"png", data), err
	}
	shape, err := p.resized.ShapeFor(origin)
	if err != nil {
		return field{}, err
	}
	if err := w.decode(w.resized, p.resized.Bytes(shape), shape, f.data); err != nil {
		return field{}, err
	}
	if origin.Orientation == 0 { // otherwise the decoder has turned it
		shape = turnUpright(w.pixels, shape, orientation)
	}
	data, err := decode.EncodeJPEG(w.pixels, shape, p.opts.Quality)
	if isJPEG {
		return inline(f.name, data), err
	}
	return inline(f.name[:cut]+"jpg", data), err
}

func (w *pictureWorker) decode(decoder *decode.Decoder, size int, shape decode.Shape, data []byte) error {
	w.pixels = slices.Grow(w.pixels[:0], size)[:size]
	return decoder.Decode(w.pixels, shape, data, nil)
}

// orientationOf follows the reader's rule for masks: a picture without an orientation takes that of a picture of the
// same stored size in its sample.
func orientationOf(picture decode.Origin, sample []decode.Origin) int {
	for _, other := range sample {
		if picture.Orientation == 0 && other.Shape == picture.Shape {
			picture.Orientation = other.Orientation
		}
	}
	return picture.Orientation
}

// turnUpright applies an EXIF orientation to rows of pixels, in place, and returns their new shape.
func turnUpright(pixels []byte, shape decode.Shape, orientation int) decode.Shape {
	if orientation < 2 {
		return shape
	}
	stored, size := bytes.Clone(pixels), len(pixels)/(shape.Width*shape.Height)
	start, across, down := 0, size, size*shape.Width
	if orientation >= 5 {
		shape.Width, shape.Height, across, down = shape.Height, shape.Width, down, across
	}
	if slices.Contains([]int{2, 3, 6, 7}, orientation) {
		start, across = start+(shape.Width-1)*across, -across
	}
	if slices.Contains([]int{3, 4, 7, 8}, orientation) {
		start, down = start+(shape.Height-1)*down, -down
	}
	for y := range shape.Height {
		for x := range shape.Width {
			copy(pixels[(y*shape.Width+x)*size:][:size], stored[start+y*down+x*across:])
		}
	}
	return shape
}

// shrinkLosslessly scales a picture to a shape, and then turns it upright. It keeps a palette, grey, 16 bits and transparency.
// It blends no values of a palette or of a mask.
func shrinkLosslessly(data []byte, shape decode.Shape, orientation int, mayBeMask bool) ([]byte, error) {
	from, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("broken picture: %w", err)
	}
	scaler := draw.Interpolator(draw.BiLinear)
	paletted, hasPalette := from.(*image.Paletted)
	if hasPalette { // as indices, since two may have one colour
		from = &image.Gray{Pix: paletted.Pix, Stride: paletted.Stride, Rect: paletted.Rect}
	}
	if mayBeMask || hasPalette {
		scaler = draw.NearestNeighbor
	}
	scaled, pixels := newPicture(from.ColorModel(), shape)
	scaler.Scale(scaled, scaled.Bounds(), from, from.Bounds(), draw.Src, nil)
	shape = turnUpright(pixels, shape, orientation)
	upright, uprightPixels := newPicture(from.ColorModel(), shape)
	copy(uprightPixels, pixels)
	if hasPalette {
		return encodePNG(&image.Paletted{Pix: pixels, Stride: shape.Width, Rect: upright.Bounds(), Palette: paletted.Palette})
	}
	return encodePNG(upright)
}

// newPicture returns an empty picture that holds a model's colours without loss, and its pixels.
func newPicture(model color.Model, shape decode.Shape) (draw.Image, []byte) {
	bounds := image.Rect(0, 0, shape.Width, shape.Height)
	switch model {
	case color.GrayModel:
		picture := image.NewGray(bounds)
		return picture, picture.Pix
	case color.Gray16Model:
		picture := image.NewGray16(bounds)
		return picture, picture.Pix
	case color.RGBA64Model, color.NRGBA64Model:
		picture := image.NewRGBA64(bounds)
		return picture, picture.Pix
	}
	picture := image.NewRGBA(bounds)
	return picture, picture.Pix
}

func encodePNG(picture image.Image) ([]byte, error) {
	var file bytes.Buffer
	err := png.Encode(&file, picture)
	return file.Bytes(), err
}
