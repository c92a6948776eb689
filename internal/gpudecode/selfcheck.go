package gpudecode

import (
	"errors"
	"image"
	"log/slog"
	"math"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// How many levels the GPU may be from the host, on average over a picture.
const (
	StepsTolerance  = 1 // from the same pixels
	DecodeTolerance = 2 // from a file, since no two JPEG decoders round or smooth colour alike
)

// checkedSteps use every kind of task. Each follows a flip, so that none counts as a fixed step and is left to the host.
var checkedSteps = []string{
	"resize=48x40", "resize=48x40:filter=bicubic", "resize=48x40:filter=lanczos", "resize=48x40:filter=nearest", "resize=30,pad=48x40:fill=336699",
	"center-crop=48x40,rotate=20:filter=bicubic,shear-x=0.2:filter=nearest", "center-crop=48x40,blur=1.5,sharpness=2",
	"center-crop=48x40,brightness=1.2,contrast=0.6,saturation=1.5,hue=0.2,auto-contrast", "center-crop=48x40,equalize,solarize-add=30,solarize=200,posterize=4,photometric-distort=0/0/0/0:each=1",
}

// checkedJPEG has smooth waves of each colour, in other directions.
func checkedJPEG(channels int) ([]byte, error) {
	shape, pixels := decode.Shape{Width: 161, Height: 130}, []byte(nil)
	for i := range shape.Width * shape.Height * channels {
		x, y, c := float64(i/channels%shape.Width), float64(i/channels/shape.Width), float64(i%channels)
		pixels = append(pixels, byte(128+60*math.Sin((x+y)/11)+50*math.Cos((x*(1-c)+y*c)/30+2*c)))
	}
	return decode.EncodeJPEG(pixels, shape, 90)
}

// EmptyCache makes the host decode a picture, and the GPU go on from the very same pixels.
type EmptyCache struct{}

// Get never finds anything.
func (EmptyCache) Get(_ int, _ decode.File, _ decode.Origin, size int) ([]byte, bool) {
	return make([]byte, size), false
}

// Put keeps nothing.
func (EmptyCache) Put(int, []byte) {}

// Area implements decode.Cache.
func (EmptyCache) Area(whole decode.Whole, area image.Rectangle) (decode.Pixels, error) {
	return whole.Decode(area)
}

// checkAgainstHost is there because few machines that test this code have a GPU, and libraries and drivers differ.
func (r *Renderer) checkAgainstHost(device gpuupload.Device) error {
	colored, err := checkedJPEG(3)
	grey, greyErr := checkedJPEG(1)
	if err = errors.Join(err, greyErr); err != nil {
		return err
	}
	var fromPixels []string
	for _, list := range checkedSteps {
		fromPixels = append(fromPixels, "center-crop=64x56,flip,"+list)
	}
	for _, check := range []struct {
		file      []byte
		views     []string
		cache     decode.Cache
		tolerance float64
	}{
		{colored, fromPixels, EmptyCache{}, StepsTolerance},
		{colored, []string{"center-crop=48x40", "resize=48x40"}, nil, DecodeTolerance},
		{colored, []string{"grey,resize=48x40"}, nil, DecodeTolerance},
		{grey, []string{"resize=48x40"}, nil, DecodeTolerance},
	} {
		differences, err := r.Compare(device, check.file, check.views, 1, check.cache)
		if err != nil {
			return setting.Errorf("checking the GPU's decoding against the host's: %w; use {decode-on cpu}", err)
		}
		for view, difference := range differences {
			if difference > check.tolerance {
				return setting.Errorf("the GPU's result of %s is %.1f levels from the host's on a built-in picture, where %v are allowed; use {decode-on cpu}", check.views[view], difference, check.tolerance)
			}
		}
	}
	return nil
}

// ErrRefused means that nvJPEG could not decode a file.
var ErrRefused = errors.New("nvJPEG refused the picture")

// Compare makes views of a picture, all of one shape, both here and on the host. It returns how many levels apart each pair
// is on average. Its error is decode.ErrNeedsHost or ErrRefused for a file that the GPU does not take.
func (r *Renderer) Compare(device gpuupload.Device, file []byte, views []string, seed uint64, cache decode.Cache) (differences []float64, err error) {
	lists, rows := make([]*decode.Steps, len(views)), make([]decode.Row, len(views))
	for view, text := range views {
		if lists[view], err = decode.ParseSteps(text); err == nil {
			rows[view].Shape, err = lists[view].ShapeOf(file)
		}
		if err != nil {
			return nil, err
		}
		rows[view].Picture.Data, rows[view].Pixels = file, make([]byte, lists[view].Bytes(rows[view].Shape))
	}
	decoder := decode.NewViews(lists...).NewDecoder(slog.New(slog.DiscardHandler))
	if _, err = decoder.DecodeViews(rows, seed, nil); err == nil {
		_, err = decoder.PlanViews(rows, seed, cache)
	}
	if err != nil {
		return nil, err
	}
	got, err := r.renderRows(device, rows)
	for view := 0; view < len(rows) && err == nil; view++ {
		total, want := 0.0, rows[view].Pixels
		for i, level := range got[view*len(want):][:len(want)] {
			total += math.Abs(float64(level) - float64(want[i]))
		}
		differences = append(differences, total/float64(len(want)))
	}
	return differences, err
}

func (r *Renderer) renderRows(device gpuupload.Device, rows []decode.Row) (pixels []byte, err error) {
	p := gpuupload.Pictures{Rows: len(rows), Height: rows[0].Shape.Height, Width: rows[0].Shape.Width, Channels: rows[0].Plan.Channels, DType: "uint8"}
	buffer, err := device.AllocPictures(p)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, buffer.Free()) }()
	sample, target := &Sample{}, buffer.(Target)
	for view := range rows {
		if rows[view].Shape != rows[0].Shape || len(rows[view].Pixels) != p.RowBytes() {
			return nil, errors.New("the views are not of one shape")
		}
		if err := sample.AddPlan(target.RenderTarget()+uintptr(view*p.RowBytes()), &rows[view].Plan); err != nil {
			return nil, err
		}
		target.Filled(view, false)
		target.Rendered(view, view)
	}
	if err := r.Render([]*Sample{sample}, []Target{target}); err != nil {
		return nil, err
	}
	if sample.IsRefused {
		return nil, ErrRefused
	}
	if err := buffer.Upload(len(buffer.Host())); err != nil {
		return nil, err
	}
	return buffer.Result()
}
