package picture

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/gpuupload"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/output/convert"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

// arranged lists the batch's pictures view by view, and counts those of each sample.
func (f *unevenFiller) arranged() (all []decodedPicture, counts []int64) {
	counts = make([]int64, len(f.batch.Samples))
	for view := range f.target.steps {
		for row, sample := range f.batch.Samples {
			var own []decodedPicture
			if sample.Fields != nil {
				own = f.pictures[row][view]
			} else if !f.first.TakesAll { // the row is blank
				own = []decodedPicture{{}}
			}
			all, counts[row] = append(all, own...), int64(len(own))
		}
	}
	return all, counts
}

// largest is the shape that the pictures are padded to.
func (f *unevenFiller) largest(pictures []decodedPicture) decode.Shape {
	shape, _ := convert.ShapeIn(f.batch, f.first)
	for _, p := range pictures {
		shape = decode.Shape{Width: max(shape.Width, p.shape.Width), Height: max(shape.Height, p.shape.Height)}
	}
	multiple := max(1, f.first.PadMultiple)
	roundUp := func(side int) int { return (max(1, side) + multiple - 1) / multiple * multiple }
	return decode.Shape{Width: roundUp(shape.Width), Height: roundUp(shape.Height)}
}

// layOut adds the tensors, and converts the pictures into them side by side.
func (f *unevenFiller) layOut() error {
	defer func() {
		for _, memory := range f.memory {
			spareMemory.Put(memory)
		}
	}()
	pictures, counts := f.arranged()
	l := layout{unevenFiller: f, pictures: pictures, shape: f.largest(pictures)}
	l.work.SetLimit(runtime.GOMAXPROCS(0))
	if f.first.Patches.Side > 0 {
		l.addPatches()
	} else {
		l.addPadded()
	}
	l.addNumbers(".sizes", "int32", []int{2}, func(p decodedPicture) any { return []int32{int32(p.shape.Height), int32(p.shape.Width)} })
	if f.Geometry {
		l.addNumbers(".geometry", "int32", []int{7}, func(p decodedPicture) any { return p.geometry.Crop[:] })
		l.addNumbers(".matrix", "float32", []int{2, 3}, func(p decodedPicture) any { return p.geometry.Matrix[:] })
	}
	if f.Mask != "" {
		l.add(f.maskName(), "uint8", []int{l.shape.Height, l.shape.Width}, func(dst []byte, p decodedPicture) {
			padPixels(dst, l.shape.Width, p.mask, p.shape.Width, f.first.MaskFill)
		})
	}
	if f.first.TakesAll && l.err == nil {
		t := &output.Tensor{Name: f.name + ".counts", DType: "int64"}
		l.err = f.batch.Add(t)
		if l.err == nil {
			_, l.err = binary.Encode(t.Buffer.Host(), binary.NativeEndian, counts)
		}
	}
	return cmp.Or(l.work.Wait(), l.err)
}

// layout makes one batch's tensors. After an error it adds no more.
type layout struct {
	*unevenFiller
	pictures []decodedPicture
	shape    decode.Shape
	work     errgroup.Group
	err      error
}

// tensor returns the memory of a new tensor that has so many rows, counting those of all views.
func (l *layout) tensor(name, dtype string, rows int, rowShape []int, isWhole bool) []byte {
	b, views := l.batch, len(l.target.steps)
	size := rows * output.SizeOf(dtype, rowShape)
	l.err = cmp.Or(l.err, b.CheckTensorFits(int64(size), fmt.Sprintf("pictures of up to %v", l.shape)))
	if l.err != nil {
		return nil
	}
	b.AwaitRoomForPadding(int64(size) - l.Cost(0).Bytes*int64(len(b.Samples)))
	t := &output.Tensor{Name: name, DType: dtype, RowShape: rowShape}
	lead := []int{rows / views}
	if l.stacked {
		t.Views, lead = views, []int{views, rows / views}
	}
	if isWhole {
		t, l.err = b.AddShaped(name, dtype, slices.Concat(lead, rowShape)...)
	} else {
		l.err = b.Add(t)
	}
	if l.err != nil {
		return nil
	}
	return t.Buffer.Host()[:size]
}

func (l *layout) run(write func()) {
	l.work.Go(func() error { return routine.Recover(func() error { write(); return nil }) })
}

// add makes a tensor with a row for each picture.
func (l *layout) add(name, dtype string, rowShape []int, write func(dst []byte, p decodedPicture)) {
	memory, size := l.tensor(name, dtype, len(l.pictures), rowShape, l.first.TakesAll), output.SizeOf(dtype, rowShape)
	for i := 0; i < len(l.pictures) && l.err == nil; i++ {
		if dst := memory[i*size:][:size]; size > 4096 {
			l.run(func() { write(dst, l.pictures[i]) })
		} else {
			write(dst, l.pictures[i])
		}
	}
}

func (l *layout) addNumbers(ending, dtype string, rowShape []int, numbers func(decodedPicture) any) {
	l.add(l.name+ending, dtype, rowShape, func(dst []byte, p decodedPicture) {
		_, _ = binary.Encode(dst, binary.NativeEndian, numbers(p)) // the row has their size
	})
}

// withScratch lends so many bytes.
func withScratch(size int, use func([]byte)) {
	memory := spareMemory.Get().(*[]byte)
	defer spareMemory.Put(memory)
	*memory = slices.Grow((*memory)[:0], size)[:size]
	use(*memory)
}

// padPixels copies lines to the start of longer ones, and fills all the rest.
func padPixels(dst []byte, dstLine int, src []byte, srcLine int, fill byte) {
	for ; len(src) > 0; dst, src = dst[dstLine:], src[srcLine:] {
		output.Repeat(dst[copy(dst, src[:srcLine]):dstLine], []byte{fill})
	}
	output.Repeat(dst, []byte{fill})
}

// addPadded pads with zeros in the tensor's own units, as torchvision's and DETR's detectors do.
func (l *layout) addPadded() {
	result := l.Result
	result.Height, result.Width = l.shape.Height, l.shape.Width
	rowShape, planes := []int{result.Height, result.Width, result.Channels}, 1
	if result.ChannelsFirst {
		rowShape, planes = []int{result.Channels, result.Height, result.Width}, result.Channels
	}
	l.add(l.name, result.DType, rowShape, func(dst []byte, p decodedPicture) {
		erasures := make([]gpuupload.Erasure, len(p.erasures))
		for i, box := range p.erasures {
			erasures[i] = gpuupload.Erasure(box)
		}
		if p.shape == l.shape {
			result.Convert(dst, p.pixels, erasures...)
			return
		}
		withScratch(result.RowBytes(), func(padded []byte) {
			padPixels(padded, result.Width*result.Channels, p.pixels, p.shape.Width*result.Channels, 0)
			result.Convert(dst, padded, erasures...)
		})
		line := len(dst) / planes / result.Height
		for number := range planes * result.Height {
			used := line / result.Width * p.shape.Width
			if number%result.Height >= p.shape.Height {
				used = 0
			}
			clear(dst[number*line:][used:line])
		}
	})
}

func (l *layout) addPatches() {
	patches, result := l.first.Patches, l.Result
	result.Height, result.Width, result.ChannelsFirst = 1, max(1, patches.Frames)*patches.Side*patches.Side, patches.Frames > 0
	write := func(dst []byte, p decodedPicture) {
		result := result
		result.Rows, _ = patches.In(p.shape) // it has been checked
		withScratch(result.Rows*result.RowBytes(), func(cut []byte) {
			l.cutIntoPatches(cut, p)
			result.Convert(dst, cut)
		})
		clear(dst[result.Rows*result.ResultRowBytes():])
	}
	if patches.Count > 0 {
		l.add(l.name, result.DType, []int{patches.Count, result.RowBytes()}, write)
		return
	}
	starts := []int{0}
	for i, p := range l.pictures {
		count, _ := patches.In(p.shape)
		starts = append(starts, starts[i]+count)
	}
	memory, size := l.tensor(l.name, result.DType, starts[len(l.pictures)], []int{result.RowBytes()}, true), result.ResultRowBytes()
	for i := 0; i < len(l.pictures) && l.err == nil; i++ {
		l.run(func() { write(memory[starts[i]*size:starts[i+1]*size], l.pictures[i]) })
	}
}

// cutIntoPatches gives each patch's pixels, once for each frame.
func (l *layout) cutIntoPatches(dst []byte, p decodedPicture) {
	patches := l.first.Patches
	line, stride, block := patches.Side*l.Result.Channels, p.shape.Width*l.Result.Channels, patches.Side*patches.Merge
	for top := 0; top < p.shape.Height; top += block {
		for left := 0; left < p.shape.Width; left += block {
			for i := range patches.Merge * patches.Merge {
				src := p.pixels[(top+i/patches.Merge*patches.Side)*stride+(left+i%patches.Merge*patches.Side)*l.Result.Channels:]
				patch := dst[:patches.Side*line]
				for y := range patches.Side {
					copy(patch[y*line:][:line], src[y*stride:])
				}
				dst = dst[len(patch):]
				for frame := 1; frame < patches.Frames; frame++ {
					dst = dst[copy(dst, patch):]
				}
			}
		}
	}
}

// plane shows stages a sample's pictures, or their masks, padded to its largest. It implements output.HostRows.
type plane struct {
	*unevenFiller
	isMask bool
}

func (p plane) bytesOf(picture decodedPicture) (pixels []byte, channels int) {
	if p.isMask {
		return picture.mask, 1
	}
	return picture.pixels, p.Result.Channels
}

func (p plane) HostRowOf(row int) output.Array {
	pictures := slices.Concat(p.pictures[row]...)
	shape := p.largest(pictures)
	array := output.Array{DType: "uint8", Shape: []int{shape.Height, shape.Width}}
	if !p.isMask {
		array.Shape = append(array.Shape, p.Result.Channels)
	}
	size := output.SizeOf("uint8", array.Shape)
	array.Data = make([]byte, len(pictures)*size)
	for i, picture := range pictures {
		pixels, channels := p.bytesOf(picture)
		padPixels(array.Data[i*size:][:size], shape.Width*channels, pixels, picture.shape.Width*channels, 0)
	}
	if p.first.TakesAll {
		array.Shape = slices.Insert(array.Shape, 0, len(p.pictures[row][0]))
	}
	if p.stacked {
		array.Shape = slices.Insert(array.Shape, 0, len(p.pictures[row]))
	}
	return array
}

func (p plane) SetHostRow(row int, padded output.Array) {
	pictures := slices.Concat(p.pictures[row]...)
	shape := p.largest(pictures)
	for i, picture := range pictures {
		pixels, channels := p.bytesOf(picture)
		for y := range picture.shape.Height {
			copy(pixels[y*picture.shape.Width*channels:][:picture.shape.Width*channels], padded.Data[(i*shape.Height+y)*shape.Width*channels:])
		}
	}
}
