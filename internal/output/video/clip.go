package video

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/ffmpeg"
	"github.com/shardctl/shardctl/internal/codec/picture"
	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// ownDraws keeps a clip's random draws apart from those of the sample's pictures and sound.
const ownDraws = 0x766964656f

// choice is which frames of a video make its clip, and all else that is needed of the video but their pixels.
type choice struct {
	origin  decode.Origin
	span    output.Span
	numbers []int
}

// worker is what a goroutine keeps between samples, and what it knows of the last one's clip.
type worker struct {
	decoders []*decode.Decoder // for each clip
	choice
	distinct []int // the numbers, without repeats
	drawn    []decode.Row
}

func (o *Output) workerOf(w *output.Worker) *worker {
	return output.Local(w, o, func() *worker {
		made := &worker{drawn: make([]decode.Row, max(1, o.clip.Count))}
		for range made.drawn {
			made.decoders = append(made.decoders, decode.NewDecoder(o.steps, nil))
		}
		return made
	})
}

func (f *filler) decode(shared *output.Worker, row int) error {
	sample := &f.batch.Samples[row]
	file, err := f.videoOf(sample)
	if err != nil {
		return err
	}
	err = f.makeClip(shared, row, file.Data)
	f.workerOf(shared).span.Field, sample.Decoded = file.Name, cmp.Or(sample.Decoded, file.Name)
	return output.InField(file.Name, err)
}

// makeClip fills a row, by way of the decoded cache if there is one.
func (f *filler) makeClip(shared *output.Worker, row int, file []byte) error {
	w, entry, random := f.workerOf(shared), f.entryOf(row, file), seeded.New(f.batch.Items[row].Seed, ownDraws)
	if entry != nil {
		if c, kept := parseEntry(entry.Get(shared, &shared.Scratch), f.clip.Frames()); kept != nil {
			if err := f.beginClip(w, row, c, random); err != nil {
				return err
			}
			f.finishClip(w, row, kept)
			return nil
		}
	}
	room := f.batch.NewRoom()
	defer room.Release()
	video, err := ffmpeg.OpenVideo(file, room.Resize)
	if err != nil {
		return err
	}
	defer video.Close()
	f.noteStored(video)
	if err := f.beginClip(w, row, f.choose(&video.Info, random), random); err != nil {
		return err
	}
	if entry == nil || !f.canKeep(len(w.distinct)*w.decoders[0].KeptBytes()) {
		return video.Read(w.distinct, func(place int, frame picture.Pixels) {
			f.setFrame(w, row, place, func(decoder *decode.Decoder, dst []byte) { decoder.RenderFrame(dst, frame) })
		})
	}
	size := w.decoders[0].KeptBytes()
	shared.Scratch = newEntry(shared.Scratch, &w.choice, len(w.distinct)*size)
	_, kept := parseEntry(shared.Scratch, f.clip.Frames())
	err = video.Read(w.distinct, func(place int, frame picture.Pixels) { w.decoders[0].KeepFrame(kept[place*size:][:size:size], frame) })
	if err == nil {
		entry.Put(shared, shared.Scratch)
		f.finishClip(w, row, kept)
	}
	return err
}

func (f *filler) choose(video *ffmpeg.Info, random *seeded.Rand) choice {
	numbers := f.clip.Draw(make([]int, 0, f.clip.Frames()), video.Times, video.End, random)
	span := output.Span{From: video.Times[numbers[0]], To: video.EndOf(numbers[len(numbers)-1]), Zero: video.Zero}
	return choice{f.originOf(video), span, numbers}
}

// beginClip draws the picture steps, and sets all of a row but its pixels.
func (f *filler) beginClip(w *worker, row int, c choice, random *seeded.Rand) error {
	w.choice, w.distinct = c, slices.Compact(slices.Sorted(slices.Values(c.numbers)))
	for clip, decoder := range w.decoders {
		w.drawn[clip] = decode.Row{Shape: f.shape, LeavesFlip: f.Converts && !f.IsSeen}
		if err := decoder.BeginClip(c.origin, &w.drawn[clip], random); err != nil {
			return output.Mismatch{Err: err}
		}
		f.geometry.Set(clip, row, &w.drawn[clip])
		for i, number := range c.numbers[clip*f.clip.Length:][:f.clip.Length] {
			binary.NativeEndian.PutUint64(f.frames.Row(f.frames.Place(clip, row))[8*i:], uint64(number))
		}
	}
	return nil
}

// finishClip runs the remaining steps on the frames that the decoded cache keeps.
func (f *filler) finishClip(w *worker, row int, kept []byte) {
	size := w.decoders[0].KeptBytes()
	for place := range w.distinct {
		f.setFrame(w, row, place, func(decoder *decode.Decoder, dst []byte) { decoder.FinishFrame(dst, kept[place*size:][:size]) })
	}
}

// setFrame renders one of the distinct frames for each clip that has it, and copies it wherever that repeats it.
func (f *filler) setFrame(w *worker, row, place int, render func(decoder *decode.Decoder, dst []byte)) {
	size := f.steps.Bytes(f.shape)
	for clip, decoder := range w.decoders {
		pixels, numbers := f.pixels.Row(f.pixels.Place(clip, row)), w.numbers[clip*f.clip.Length:][:f.clip.Length]
		first, has := slices.BinarySearch(numbers, w.distinct[place])
		if !has {
			continue
		}
		frame := pixels[first*size:][:size:size]
		render(decoder, frame)
		for repeat := first + 1; repeat < len(numbers) && numbers[repeat] == numbers[first]; repeat++ {
			copy(pixels[repeat*size:], frame)
		}
	}
}
