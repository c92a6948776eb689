package decode

import (
	"cmp"
	"fmt"
	"image"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Views is all the lists of steps that run on each sample. It never changes, so goroutines may share it.
type Views struct {
	steps []*Steps
	// groups lists the views that decode the same field in the same way, and so share the work.
	groups [][]int
	// kept has the different beginnings that a cache can keep, and users counts the views that begin with each.
	kept   []*Steps
	users  []int
	keptOf []int // each view's place in kept, or -1
}

// NewViews takes a list of steps for each view. The same list may come many times, and then has its own draws each time.
func NewViews(views ...*Steps) *Views {
	v := &Views{steps: views}
	for view, s := range views {
		group := slices.IndexFunc(v.groups, func(group []int) bool {
			other := views[group[0]]
			return other.Field == s.Field && other.colors() == s.colors() && other.IgnoresEXIF == s.IgnoresEXIF
		})
		if group < 0 {
			group, v.groups = len(v.groups), append(v.groups, nil)
		}
		v.groups[group] = append(v.groups[group], view)
		v.keptOf = append(v.keptOf, v.addKept(s))
	}
	return v
}

func (v *Views) addKept(s *Steps) int {
	kept, err := s.Split()
	if err != nil {
		return -1
	}
	place := slices.IndexFunc(v.kept, func(other *Steps) bool { return other.String() == kept.String() })
	if place < 0 {
		place, v.kept, v.users = len(v.kept), append(v.kept, kept), append(v.users, 0)
	}
	v.users[place]++
	return place
}

// Kept lists the different results that a Cache is asked for, each as the steps that give it. Their String and Identity
// belong in its keys.
func (v *Views) Kept() []*Steps { return v.kept }

// KeepsWhole reports whether a view has no steps to keep, so that a Cache is asked for areas of its picture.
func (v *Views) KeepsWhole() bool { return slices.Contains(v.keptOf, -1) }

// KeptOf is the place in Kept of the result that a view begins with, or -1.
func (v *Views) KeptOf(view int) int { return v.keptOf[view] }

// random gives the members of a pair the same draws.
func (v *Views) random(view int, seed uint64) seeded.Rand {
	view -= v.steps[view].Member()
	if view > 0 {
		return *seeded.New(seed, uint64(view))
	}
	return *seeded.New(seed)
}

// frameOf is the size of the largest picture of a view's pair, or else its own. An error comes with the field at fault.
func (v *Views) frameOf(view int, rows []Row, own Origin) (frame Shape, field string, err error) {
	s, upright := v.steps[view], Shape(own.Upright())
	frame = upright
	for member := range s.Paired {
		file := rows[view-s.Member()+member].Picture
		header, err := s.headerOf(file)
		if err != nil {
			return frame, file.Name, err
		}
		other := Shape(header.Upright())
		if !haveOneRatio(upright, other) {
			return frame, file.Name, fmt.Errorf("it is %v and %s is %v, so the two cannot line up", other, s.Field, upright)
		}
		if member == 0 || other.Width*other.Height > frame.Width*frame.Height {
			frame = other
		}
	}
	return frame, "", nil
}

// haveOneRatio allows for a pixel of rounding in each side of the smaller picture.
func haveOneRatio(a, b Shape) bool {
	difference := a.Width*b.Height - a.Height*b.Width
	return max(difference, -difference) <= max(a.Width+a.Height, b.Width+b.Height)
}

// ShapeOf is the shape that DecodeViews would give a view, if its batch has no bucket. It reads the rows' Picture.
func (v *Views) ShapeOf(view int, rows []Row, seed uint64) (shape Shape, field string, err error) {
	s, file := v.steps[view], rows[view].Picture
	header, err := s.headerOf(file)
	if err == nil {
		shape, field, err = v.frameOf(view, rows, header.Origin)
	}
	if err == nil {
		shape, err = s.DrawnShape(Origin{Shape: picture.Shape(shape)}, v.random(view, seed))
	}
	return shape, cmp.Or(field, file.Name), err
}

// Cache keeps the results of Views.Kept for the sample that is being decoded.
type Cache interface {
	// Get returns size bytes, which must stay as they are until DecodeViews returns, whatever other numbers are asked for
	// meanwhile. They are the result if it was found, and else room for it.
	Get(number int, file File, origin Origin, size int) (pixels []byte, isFound bool)
	// Put hands back the room that Get gave, filled. It is not called for a picture that fails to decode.
	Put(number int, pixels []byte)
	// Area stands in for Whole.Decode, where a view has no steps to keep.
	Area(whole Whole, area image.Rectangle) (picture.Pixels, error)
}

// Whole is a picture as it is stored, at 1/Reduction of its size.
type Whole struct {
	File
	Header    picture.Header
	Colors    picture.Colors
	Reduction int

	files *picture.Decoder
}

// Size is in reduced pixels.
func (w Whole) Size() image.Point {
	return image.Pt(w.Header.Width+w.Reduction-1, w.Header.Height+w.Reduction-1).Div(w.Reduction)
}

// Decode decodes at least an area. Its pixels are the same in any larger one, and valid until the next call.
func (w Whole) Decode(area image.Rectangle) (picture.Pixels, error) {
	return w.files.Decode(w.Data, w.Header, area, w.Reduction, w.Colors)
}

// File is a sample's field.
type File struct {
	Name string
	Data []byte
	// Origin, unless nil, stands in for the Data of a picture whose kept results the Cache is sure to find.
	Origin *Origin
}

// Plan is what is left to do for a view, on another device.
type Plan struct {
	// The source is a JPEG file, or else pixels.
	JPEG, Pixels []byte
	Shape        Shape // of the source, as it is stored
	Channels     int
	// Stages begins with a resampling, which counts in the upright picture. IsTransposed says that the source has that
	// picture's axes swapped.
	Stages       []Stage
	IsTransposed bool
}

// Row is one view of one sample.
type Row struct {
	// Picture must be the same for views whose steps have the same Field. So must Mask, among those that have MaskPixels.
	Picture, Mask File
	// Shape is what the view must come out in.
	Shape Shape
	// Pixels has room for Steps.Bytes of the shape. MaskPixels has a byte a pixel, or is nil for no mask.
	Pixels, MaskPixels []byte
	// LeavesFlip lets the decoder leave a last flip of the picture to the caller. The mask and the geometry include it.
	LeavesFlip bool

	// The rest is set by the decoder, and valid until its next call.

	// OwesFlip says that Pixels is yet to be mirrored left to right.
	OwesFlip bool
	// Erasures are yet to be applied, after that flip.
	Erasures []steps.Erasure

	// Plan is set by PlanViews.
	Plan Plan

	upright, frame Shape
	ops            []steps.Op
}

// Geometry tells where the decoded view came from.
func (r *Row) Geometry() steps.Geometry { return steps.GeometryOf(r.upright, r.ops) }
