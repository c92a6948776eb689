package writer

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
	err = p.eachLoaded(p.from, decode.IsImageField, func(s *sample) func() error {
		count, fault := p.treat(s)
		return func() error {
			samples, pictures = samples+1, pictures+count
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
	return err
}

func (p *pictureStage) treat(s *sample) (pictures int, err error) {
	worker := <-p.workers
	defer func() { p.workers <- worker }()
	for _, f := range s.fields {
		if decode.IsImageField(f.name) {
			pictures++
		}
	}
	for i := range s.fields {
		f := &s.fields[i]
		if !decode.IsImageField(f.name) {
			continue
		}
		var changed field
		if err := routine.Recover(func() (err error) { changed, err = p.rewrite(worker, *f, pictures > 1); return err }); err != nil {
			if f.path != "" {
				return pictures, fmt.Errorf("%s: %w", f.path, err)
			}
			return pictures, fmt.Errorf("%s.%s: %w", s.key, f.name, err)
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
	return pictures, nil
}

// rewrite returns nothing for a picture that stays as it is.
func (p *pictureStage) rewrite(w *pictureWorker, f field, hasCompany bool) (changed field, err error) {
	if p.opts.Check || p.opts.Resize > 0 {
		changed, err = p.shrink(w, f, hasCompany)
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
func (p *pictureStage) shrink(w *pictureWorker, f field, hasCompany bool) (shrunk field, err error) {
	shape, err := p.whole.ShapeOf(f.data)
	if err != nil {
		return field{}, err
	}
	if p.opts.Resize == 0 || min(shape.Width, shape.Height) <= p.opts.Resize {
		if p.opts.Check {
			err = w.decode(w.whole, p.whole.Bytes(shape), shape, f.data)
		}
		return field{}, err
	}
	if shape, err = p.resized.ShapeOf(f.data); err != nil {
		return field{}, err
	}
	cut := strings.LastIndexByte(f.name, '.') + 1
	isJPEG := bytes.HasPrefix(f.data, []byte("\xff\xd8"))
	if ending := f.name[cut:]; !isJPEG && (ending == "png" || (hasCompany && ending != "jpg" && ending != "jpeg")) {
		data, err := shrinkLosslessly(f.data, shape, hasCompany)
		return inline(f.name[:cut]+"png", data), err
	}
	if err := w.decode(w.resized, p.resized.Bytes(shape), shape, f.data); err != nil {
		return field{}, err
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

// shrinkLosslessly keeps a palette, grey, 16 bits and transparency. It blends no values of a palette or of a mask.
func shrinkLosslessly(data []byte, shape decode.Shape, mayBeMask bool) ([]byte, error) {
	from, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("broken picture: %w", err)
	}
	size, bounds := from.Bounds().Size(), image.Rect(0, 0, shape.Width, shape.Height)
	if (size.X > size.Y) != (shape.Width > shape.Height) && shape.Width != shape.Height { // the shape is EXIF's upright one
		bounds = image.Rect(0, 0, shape.Height, shape.Width)
	}
	var to draw.Image
	scaler := draw.Interpolator(draw.BiLinear)
	if mayBeMask {
		scaler = draw.NearestNeighbor
	}
	switch from := from.(type) {
	case *image.Paletted: // as indices, since two may have one colour
		indices := image.NewGray(bounds)
		draw.NearestNeighbor.Scale(indices, bounds, &image.Gray{Pix: from.Pix, Stride: from.Stride, Rect: from.Rect}, from.Rect, draw.Src, nil)
		return encodePNG(&image.Paletted{Pix: indices.Pix, Stride: indices.Stride, Rect: bounds, Palette: from.Palette})
	case *image.Gray:
		to = image.NewGray(bounds)
	case *image.Gray16:
		to = image.NewGray16(bounds)
	default:
		if to = image.NewRGBA(bounds); from.ColorModel() == color.RGBA64Model || from.ColorModel() == color.NRGBA64Model {
			to = image.NewRGBA64(bounds)
		}
	}
	scaler.Scale(to, bounds, from, from.Bounds(), draw.Src, nil)
	return encodePNG(to)
}

func encodePNG(picture image.Image) ([]byte, error) {
	var file bytes.Buffer
	err := png.Encode(&file, picture)
	return file.Bytes(), err
}
