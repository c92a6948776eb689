//go:build cgo

package mel

import (
	"math/rand/v2"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

// The features themselves are held against Whisper's and Kaldi's in package reader.
func TestEveryProcessorGivesTheSameBits(t *testing.T) {
	if !hasAVX2 {
		t.Skip("there is only one version for this processor")
	}
	defer func() { hasAVX2 = true }()
	rng, samples := rand.New(rand.NewPCG(1, 2)), make([]float32, 3000)
	for i := range samples {
		samples[i] = rng.Float32() - 0.5
	}
	for _, e := range []*Extractor{Whisper(80), Kaldi(80, 16000, 1), Kaldi(256, 1000, 1)} {
		for _, count := range []int{201, 400, 3000} {
			results := map[bool][]float32{}
			for _, hasAVX2 = range []bool{false, true} {
				results[hasAVX2] = make([]float32, e.Frames(count)*e.Bins)
				e.Extract(results[hasAVX2], samples[:count], new([]float32))
			}
			check.Equal(t, results[false], results[true])
		}
	}
}

func BenchmarkTenSeconds(b *testing.B) {
	for name, e := range map[string]*Extractor{"whisper": Whisper(80), "kaldi": Kaldi(80, 16000, 1)} {
		b.Run(name, func(b *testing.B) {
			samples, dst, scratch := make([]float32, 160_000), make([]float32, e.Frames(160_000)*80), new([]float32)
			for b.Loop() {
				e.Extract(dst, samples, scratch)
			}
		})
	}
}
