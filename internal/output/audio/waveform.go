package audio

import (
	"errors"
	"unsafe"

	"github.com/shardctl/shardctl/internal/output"
)

// Waveform names the value that stages see before the features.
const Waveform = "waveform"

// Finish makes "audio" of a sample's waveform, once the stages have changed that.
func (o *Output) Finish(w *output.Worker, b *output.Batch, row int) error {
	sample := &b.Samples[row]
	changed, err := asSignal(sample.Values[Waveform])
	if err != nil {
		return output.InField(Waveform, output.Mismatch{Err: err})
	}
	changed.rate = int(sample.Values[name+".rate"].(int64))
	b.Unset(row, Waveform)
	result, err := o.rendererOf(w, b).run(o.features, changed.source(), nil, reserving(w, b, row))
	if err == nil {
		o.deliver(b, row, result)
	}
	return output.InField(Waveform, err)
}

func asSignal(value any) (s signal, err error) {
	array, _ := output.AsArray(value)
	if len(array.Shape) == 0 || len(array.Shape) > 2 || len(array.Data) == 0 || output.CheckArray(array) != nil {
		return s, errors.New("a stage must leave it an array of frames, or of frames and channels")
	}
	s.width = 1
	if len(array.Shape) == 2 {
		s.width = array.Shape[1]
	}
	first, count := unsafe.Pointer(&array.Data[0]), array.Shape[0]*s.width
	switch array.DType {
	case "float32":
		s.values = unsafe.Slice((*float32)(first), count)
	case "float64": // as NumPy makes it, when noise is added
		for _, value := range unsafe.Slice((*float64)(first), count) {
			s.values = append(s.values, float32(value))
		}
	default:
		err = errors.New("a stage must leave it floats, and it is " + array.DType)
	}
	return s, err
}
