// Package mel turns sound into the log-mel features of Whisper and of Kaldi.
package mel

import (
	"math"
	"math/bits"
	"slices"
)

// Extractor holds the tables for one kind of features. Goroutines may share it.
type Extractor struct {
	Bins int

	window      []float32 // as long as a frame
	hop, size   int       // the samples from one frame to the next, and in the Fourier transform
	turns       []float32 // the cosine and sine of -2πk/size, for each k
	filters     []filter  // for each bin
	weights     []float32 // those of all filters, one after another
	preemphasis float32   // unless 0, each frame's mean is taken off first
	floor       float32   // the least energy
	isWhisper   bool
}

// filter says which frequencies a bin sums.
type filter struct{ first, count int32 }

// WhisperRate is the only rate that Whisper's features are defined for.
const WhisperRate = 16000

// Whisper returns the extractor that equals whisper.log_mel_spectrogram.
func Whisper(bins int) *Extractor {
	e := &Extractor{Bins: bins, hop: 160, size: 400, floor: 1e-10, isWhisper: true}
	for i := range e.size {
		e.window = append(e.window, float32(hann(i, e.size)))
	}
	// Slaney's scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
	logStep := math.Log(6.4) / 27
	top := 15 + math.Log(WhisperRate/2/1000)/logStep
	edge := func(number int) float64 {
		mels := top * float64(number) / float64(bins+1)
		if mels < 15 {
			return mels * 1000 / 15
		}
		return 1000 * math.Exp((mels-15)*logStep)
	}
	e.fillTables(func(bin, k int) float64 {
		low, middle, high := edge(bin), edge(bin+1), edge(bin+2)
		return triangle(float64(k*WhisperRate)/float64(e.size), low, middle, high) * 2 / (high - low)
	})
	return e
}

// Kaldi returns the extractor that equals compute-fbank-feats with --dither=0, for samples that are first multiplied by
// scale.
func Kaldi(bins, rate int, scale float64) *Extractor {
	length := rate * 25 / 1000
	e := &Extractor{Bins: bins, hop: rate / 100, size: 1 << bits.Len(uint(length-1)), preemphasis: 0.97, floor: 1.0 / (1 << 23)}
	for i := range length {
		e.window = append(e.window, float32(scale*math.Pow(hann(i, length-1), 0.85))) // Povey's
	}
	mels := func(hertz float64) float64 { return 1127 * math.Log(1+hertz/700) }
	bottom := mels(20)
	step := (mels(float64(rate)/2) - bottom) / float64(bins+1)
	e.fillTables(func(bin, k int) float64 {
		low := bottom + step*float64(bin)
		return triangle(mels(float64(k*rate)/float64(e.size)), low, low+step, low+2*step)
	})
	return e
}

func hann(i, period int) float64 { return 0.5 - 0.5*math.Cos(2*math.Pi*float64(i)/float64(period)) }

func triangle(x, low, middle, high float64) float64 {
	return min((x-low)/(middle-low), (high-x)/(high-middle))
}

// fillTables leaves out the frequency of half the rate, where the last filter of both kinds has come down to 0.
func (e *Extractor) fillTables(weight func(bin, k int) float64) {
	for k := range e.size {
		sin, cos := math.Sincos(-2 * math.Pi * float64(k) / float64(e.size))
		e.turns = append(e.turns, float32(cos), float32(sin))
	}
	e.filters = make([]filter, e.Bins)
	for bin := range e.filters {
		f := &e.filters[bin]
		for k := range e.size / 2 {
			if w := weight(bin, k); w > 0 {
				e.weights, f.first, f.count = append(e.weights, float32(w)), int32(k)-f.count, f.count+1
			}
		}
	}
}

// Frames is the number of rows that so many samples give. It is 0 for a sound that is too short.
func (e *Extractor) Frames(samples int) int {
	switch {
	case e.isWhisper && samples > e.size/2:
		return samples / e.hop
	case !e.isWhisper && samples >= len(e.window):
		return 1 + (samples-len(e.window))/e.hop
	}
	return 0
}

// Extract fills dst, which has Frames rows of Bins. It may grow and overwrite scratch.
func (e *Extractor) Extract(dst, samples []float32, scratch *[]float32) {
	if e.isWhisper { // it centres its frames, and mirrors the sound at both ends
		half, count := e.size/2, len(samples)
		padded := append(append(append((*scratch)[:0], samples[1:half+1]...), samples...), samples[count-half-1:count-1]...)
		slices.Reverse(padded[:half])
		slices.Reverse(padded[half+count:])
		samples, *scratch = padded, padded
	}
	e.extract(dst, samples)
}
