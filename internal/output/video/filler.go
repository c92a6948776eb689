package video

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/convert"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// ownDraws keeps a clip's random draws apart from those of the sample's pictures and sound.
const ownDraws = 0x766964656f

// filler is the output's state for one batch.
type filler struct {
	*Output
	batch          *output.Batch
	shape          decode.Shape
	pixels, frames *output.Tensor
	geometry       *convert.Geometry
}

// Begin implements output.Output.
func (o *Output) Begin(b *output.Batch) (_ output.Filler, err error) {
	f, length := &filler{Output: o, batch: b, shape: o.shapeOf(b)}, o.clip.Length
	if size := o.clipBytes(f.shape) * int64(len(b.Samples)); size > b.Budget.Ceiling {
		return output.Filler{}, b.Budget.TooSmall(2*size, fmt.Sprintf("two batches of clips of %v", f.shape), "lower --batch")
	}
	result := o.result
	result.Rows, result.Height, result.Width = len(b.Samples)*length, f.shape.Height, f.shape.Width
	clip := &output.Array{DType: "uint8", Shape: []int{length, result.Height, result.Width, result.Channels}}
	f.pixels = &output.Tensor{Name: Name, DType: result.DType, RowShape: clip.Shape, RowBytes: length * result.RowBytes(), Frames: length, IsFixed: true, HostRow: clip}
	f.frames = &output.Tensor{Name: Name + ".frames", DType: "int64", RowShape: []int{length}, RowBytes: 8 * length, IsFixed: true}
	if result.ChannelsFirst {
		f.pixels.RowShape = []int{length, result.Channels, result.Height, result.Width}
	}
	if o.converts {
		if f.pixels.Buffer, err = b.Pool.GetPictures(result); err != nil {
			return output.Filler{}, err
		}
	}
	if err = b.Add(f.pixels); err == nil {
		err = b.Add(f.frames)
	}
	if o.Geometry && err == nil {
		f.geometry, err = convert.AddGeometry(b, Name, 0)
	}
	return output.Filler{Row: f.decode, Seal: f.convert}, err
}

// shapeOf is the shape that the steps fix, or else that of the batch's first sound video.
func (o *Output) shapeOf(b *output.Batch) decode.Shape {
	if o.steps.HasBucket() && b.Bucket != [2]int{} {
		return decode.Shape{Width: b.Bucket[0], Height: b.Bucket[1]}
	}
	if shape, isFixed := o.steps.FixedShape(); isFixed {
		return shape
	}
	for sample := range b.Peek() {
		file, _ := o.videoOf(sample) // a sample without one gives no bytes, which Probe refuses
		room := b.NewRoom()
		info, err := ffmpeg.Probe(file.Data, room.Resize)
		room.Release()
		if err != nil {
			continue
		}
		if shape, err := o.steps.ShapeFor(o.originOf(&info)); err == nil {
			return shape
		}
	}
	return decode.Shape{Width: 1, Height: 1}
}

// worker is what a goroutine keeps between samples, and what it knows of the last one's clip.
type worker struct {
	decoder *decode.Decoder
	drawn   decode.Row
	span    output.Span
}

func (o *Output) workerOf(w *output.Worker) *worker {
	return output.Local(w, o, func() *worker { return &worker{decoder: decode.NewDecoder(o.steps, nil)} })
}

func (f *filler) decode(shared *output.Worker, row int) error {
	w, sample := f.workerOf(shared), &f.batch.Samples[row]
	file, err := f.videoOf(sample)
	if err != nil {
		return err
	}
	w.span.Field, sample.Decoded = file.Name, cmp.Or(sample.Decoded, file.Name)
	return output.InField(file.Name, f.decodeClip(w, row, file.Data))
}

func (f *filler) decodeClip(w *worker, row int, data []byte) error {
	room := f.batch.NewRoom()
	defer room.Release()
	video, err := ffmpeg.OpenVideo(data, room.Resize)
	if err != nil {
		return err
	}
	defer video.Close()
	random, origin := seeded.New(f.batch.Items[row].Seed, ownDraws), f.originOf(&video.Info)
	numbers := f.clip.Draw(make([]int, 0, f.clip.Length), video.Times, video.End, random)
	w.span.From, w.span.To, w.span.Zero = video.Times[numbers[0]], video.EndOf(numbers[len(numbers)-1]), video.Zero
	w.drawn = decode.Row{Shape: f.shape, LeavesFlip: f.converts && !f.IsSeen}
	if err := w.decoder.BeginClip(origin, &w.drawn, random); err != nil {
		return output.Mismatch{Err: err}
	}
	f.geometry.Set(0, row, &w.drawn)
	for i, number := range numbers {
		binary.NativeEndian.PutUint64(f.frames.Row(row)[8*i:], uint64(number))
	}
	distinct, clip, size := slices.Compact(slices.Clone(numbers)), f.pixels.Row(row), f.steps.Bytes(f.shape)
	return video.Read(distinct, func(place int, frame picture.Pixels) {
		first, _ := slices.BinarySearch(numbers, distinct[place])
		result := clip[first*size:][:size:size]
		w.decoder.RenderFrame(result, frame)
		for repeat := first + 1; repeat < len(numbers) && numbers[repeat] == numbers[first]; repeat++ {
			copy(clip[repeat*size:], result)
		}
	})
}

// convert hands a clip's frames to the conversion, with the flip and the erasures that were left to it.
func (f *filler) convert(shared *output.Worker, row int) error {
	buffer, converts := f.pixels.Buffer.Buffer.(gpuupload.PictureBuffer)
	drawn := &f.workerOf(shared).drawn
	for frame := row * f.clip.Length; converts && frame < (row+1)*f.clip.Length; frame++ {
		buffer.Filled(frame, drawn.OwesFlip)
		for number, box := range drawn.Erasures {
			if err := gpuupload.Erase(buffer, frame, number, gpuupload.Erasure(box)); err != nil {
				return err
			}
		}
	}
	return nil
}
