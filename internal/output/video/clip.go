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
	decoder *decode.Decoder
	choice
	distinct []int // the numbers, without repeats
	drawn    decode.Row
}

func (o *Output) workerOf(w *output.Worker) *worker {
	return output.Local(w, o, func() *worker { return &worker{decoder: decode.NewDecoder(o.steps, nil)} })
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
		if c, kept := parseEntry(entry.Get(shared, &shared.Scratch), f.clip.Length); kept != nil {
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
	if err := f.beginClip(w, row, f.choose(&video.Info, random), random); err != nil {
		return err
	}
	if entry == nil || !f.canKeep(len(w.distinct)*w.decoder.KeptBytes()) {
		return video.Read(w.distinct, func(place int, frame picture.Pixels) {
			f.setFrame(w, row, place, func(dst []byte) { w.decoder.RenderFrame(dst, frame) })
		})
	}
	size := w.decoder.KeptBytes()
	shared.Scratch = newEntry(shared.Scratch, &w.choice, len(w.distinct)*size)
	_, kept := parseEntry(shared.Scratch, f.clip.Length)
	err = video.Read(w.distinct, func(place int, frame picture.Pixels) { w.decoder.KeepFrame(kept[place*size:][:size:size], frame) })
	if err == nil {
		entry.Put(shared, shared.Scratch)
		f.finishClip(w, row, kept)
	}
	return err
}

func (f *filler) choose(video *ffmpeg.Info, random *seeded.Rand) choice {
	numbers := f.clip.Draw(make([]int, 0, f.clip.Length), video.Times, video.End, random)
	span := output.Span{From: video.Times[numbers[0]], To: video.EndOf(numbers[len(numbers)-1]), Zero: video.Zero}
	return choice{f.originOf(video), span, numbers}
}

// beginClip draws the picture steps, and sets all of a row but its pixels.
func (f *filler) beginClip(w *worker, row int, c choice, random *seeded.Rand) error {
	w.choice, w.distinct = c, slices.Compact(slices.Clone(c.numbers))
	w.drawn = decode.Row{Shape: f.shape, LeavesFlip: f.converts && !f.IsSeen}
	if err := w.decoder.BeginClip(c.origin, &w.drawn, random); err != nil {
		return output.Mismatch{Err: err}
	}
	f.geometry.Set(0, row, &w.drawn)
	for i, number := range c.numbers {
		binary.NativeEndian.PutUint64(f.frames.Row(row)[8*i:], uint64(number))
	}
	return nil
}

// finishClip runs the remaining steps on the frames that the decoded cache keeps.
func (f *filler) finishClip(w *worker, row int, kept []byte) {
	size := w.decoder.KeptBytes()
	for place := range w.distinct {
		f.setFrame(w, row, place, func(dst []byte) { w.decoder.FinishFrame(dst, kept[place*size:][:size]) })
	}
}

// setFrame renders one of the distinct frames, and copies it wherever the clip repeats it.
func (f *filler) setFrame(w *worker, row, place int, render func(dst []byte)) {
	clip, size := f.pixels.Row(row), f.steps.Bytes(f.shape)
	first, _ := slices.BinarySearch(w.numbers, w.distinct[place])
	frame := clip[first*size:][:size:size]
	render(frame)
	for repeat := first + 1; repeat < len(w.numbers) && w.numbers[repeat] == w.numbers[first]; repeat++ {
		copy(clip[repeat*size:], frame)
	}
}
