package stages

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/image/draw"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// pictureStage checks, shrinks and marks pictures.
type pictureStage struct {
	*source.Intake
	from source.Source

	whole, resized *decode.Steps
	workers        chan *pictureWorker // one for each core
}

type pictureWorker struct {
	whole, resized *decode.Decoder
	pixels         []byte
}

// Pictures applies --check, --resize and --restart-markers to a source.
func Pictures(in *source.Intake, from source.Source) source.Source {
	return &pictureStage{Intake: in, from: from}
}

func (p *pictureStage) Each(visit func(*source.Sample) error) (err error) {
	if p.whole, err = decode.ParseSteps("decode"); err != nil {
		return err
	}
	if p.resized, err = decode.ParseSteps(fmt.Sprint("resize=", max(1, p.Opts.Resize))); err != nil {
		return err
	}
	p.workers = make(chan *pictureWorker, runtime.GOMAXPROCS(0))
	for range cap(p.workers) {
		p.workers <- &pictureWorker{whole: decode.NewDecoder(p.whole, p.Opts.Logger), resized: decode.NewDecoder(p.resized, p.Opts.Logger)}
	}
	samples, pictures := 0, 0
	isWanted := func(name string) bool {
		return decode.IsImageField(name) || (p.Opts.Resize > 0 && mayHoldCoordinates(name))
	}
	err = p.EachLoaded(p.from, isWanted, func(s *source.Sample) func() error {
		count, isShrunk, fault := p.treat(s)
		coordinates := -1
		if isShrunk && !p.Opts.KeepCoordinates {
			coordinates = slices.IndexFunc(s.Fields, holdsCoordinates)
		}
		return func() error {
			samples, pictures = samples+1, pictures+count
			if coordinates >= 0 {
				return setting.Errorf("%s.%s has boxes or points, which {resize} would leave unscaled (pack without {resize}; or, if they are not in pixels, pass {keep-coordinates})", s.Key, s.Fields[coordinates].Name)
			}
			switch {
			case fault == nil:
				return visit(s)
			case !p.Opts.Check:
				return setting.Errorf("%w ({check} leaves such samples out)", fault)
			}
			p.Broken = append(p.Broken, s.Key)
			p.Warn("left out %v", fault)
			return nil
		}
	})
	if err == nil && samples > 0 && pictures == 0 && (p.WorkDir == "" /* or it has checked media */ || !p.Opts.Check) {
		p.Warn("the source has no pictures to check, resize or mark")
	}
	return err
}

func (p *pictureStage) treat(s *source.Sample) (pictures int, isShrunk bool, err error) {
	worker := <-p.workers
	defer func() { p.workers <- worker }()
	var origins []decode.Origin
	isList := true
	for _, f := range s.Fields {
		if decode.IsImageField(f.Name) {
			origin, _ := p.whole.OriginOf(f.Data) // shrink reports a bad header
			origins = append(origins, origin)
			isShrunk, isList = isShrunk || p.isTooLarge(origin), isList && isListedPhoto(f)
		}
	}
	pictures = len(origins)
	if isList {
		origins = nil // each is shrunk by itself
	}
	for i := range s.Fields {
		f := &s.Fields[i]
		if !decode.IsImageField(f.Name) {
			continue
		}
		var changed source.Field
		if err := routine.Recover(func() (err error) { changed, err = p.rewrite(worker, *f, origins); return err }); err != nil {
			if f.Path != "" {
				return pictures, false, fmt.Errorf("%s: %w", f.Path, err)
			}
			return pictures, false, fmt.Errorf("%s.%s: %w", s.Key, f.Name, err)
		}
		switch {
		case changed.Data != nil && s.Index(changed.Name) >= 0:
			*f = source.Inline(f.Name, changed.Data) // pictures are told by content
		case changed.Data != nil:
			*f = changed
		case p.IsRemote:
			*f = source.Inline(f.Name, f.Data) // so that it is not fetched again
		}
	}
	return pictures, isShrunk, nil
}

// isListedPhoto reports whether a picture is numbered, as those of a chat are, and in colour, as a mask seldom is.
func isListedPhoto(f source.Field) bool {
	const colourType, hasColour, hasPalette = 25, 2, 1 // in a PNG's header
	number, _, _ := strings.Cut(f.Name, ".")
	isPNG := bytes.HasPrefix(f.Data, []byte("\x89PNG")) && len(f.Data) > colourType
	isPhoto := bytes.HasPrefix(f.Data, []byte("\xff\xd8")) || (isPNG && f.Data[colourType]&(hasColour|hasPalette) == hasColour)
	return isPhoto && strings.Trim(number, "0123456789") == ""
}

func (p *pictureStage) isTooLarge(origin decode.Origin) bool {
	return p.Opts.Resize > 0 && min(origin.Width, origin.Height) > p.Opts.Resize
}

// rewrite returns nothing for a picture that stays as it is. origins describes all the pictures of its sample.
func (p *pictureStage) rewrite(w *pictureWorker, f source.Field, origins []decode.Origin) (changed source.Field, err error) {
	if p.Opts.Check || p.Opts.Resize > 0 {
		changed, err = p.shrink(w, f, origins)
	}
	if err != nil || !p.Opts.RestartMarkers {
		return changed, err
	}
	if changed.Data != nil {
		f = changed
	}
	data, err := decode.AddRestartMarkers(f.Data)
	return source.Inline(f.Name, data), err
}

// shrink returns nothing for a picture that is small enough. A PNG stays one, as does what lies beside another picture
// and is no JPEG, since it may be a mask; others become JPEGs.
func (p *pictureStage) shrink(w *pictureWorker, f source.Field, origins []decode.Origin) (shrunk source.Field, err error) {
	origin, err := p.whole.OriginOf(f.Data)
	if err != nil {
		return source.Field{}, err
	}
	if !p.isTooLarge(origin) {
		shape, err := p.whole.ShapeFor(origin)
		if err == nil && p.Opts.Check {
			err = w.decode(w.whole, p.whole.Bytes(shape), shape, f.Data)
		}
		return source.Field{}, err
	}
	orientation, hasCompany := orientationOf(origin, origins), len(origins) > 1
	cut := strings.LastIndexByte(f.Name, '.') + 1
	isJPEG := bytes.HasPrefix(f.Data, []byte("\xff\xd8"))
	if ending := f.Name[cut:]; !isJPEG && (ending == "png" || (hasCompany && ending != "jpg" && ending != "jpeg")) {
		stored, err := p.resized.ShapeFor(decode.Origin{Shape: origin.Shape})
		if err != nil {
			return source.Field{}, err
		}
		data, err := shrinkLosslessly(f.Data, stored, orientation, hasCompany)
		return source.Inline(f.Name[:cut]+"png", data), err
	}
	shape, err := p.resized.ShapeFor(origin)
	if err != nil {
		return source.Field{}, err
	}
	if err := w.decode(w.resized, p.resized.Bytes(shape), shape, f.Data); err != nil {
		return source.Field{}, err
	}
	if origin.Orientation == 0 { // otherwise the decoder has turned it
		shape = turnUpright(w.pixels, shape, orientation)
	}
	data, err := decode.EncodeJPEG(w.pixels, shape, p.Opts.Quality)
	if isJPEG {
		return source.Inline(f.Name, data), err
	}
	return source.Inline(f.Name[:cut]+"jpg", data), err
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
		upright = &image.Paletted{Pix: pixels, Stride: shape.Width, Rect: upright.Bounds(), Palette: paletted.Palette}
	}
	var file bytes.Buffer
	err = png.Encode(&file, upright)
	return file.Bytes(), err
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
