package decode

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/pictures/corpus"
)

func noise(seed uint64, size int) []byte {
	levels, rng := make([]byte, size), seeded.New(seed)
	for i := range levels {
		levels[i] = clampLevel(int32(rng.Below(300)) - 22) // with many at each end
	}
	return levels
}

// limitFor is the mean difference that a step may have from its original. Most must have none.
func limitFor(list string) float64 {
	switch {
	case strings.Contains(list, "filter=nearest"):
		return 0
	case strings.Contains(list, "resize") || strings.Contains(list, "filter=") || strings.Contains(list, "affine") || strings.Contains(list, "blur"):
		return 0.3
	case strings.Contains(list, "hue"):
		return 0.05
	}
	return 0
}

func TestStepsMatchPillowTorchvisionAndTimm(t *testing.T) {
	corpus.NeedTimm(t)
	drawn, shape := encodePNG(t, pictures.Draw(1, 161, 123)), Shape{Width: 130, Height: 121}
	sources := [][]byte{drawn, pngWithOrientation(drawn, 7), asPNG(t, noise(1, rgb*130*121), shape)}
	if photos, _ := filepath.Glob(check.Root("../shared/data/photos/*.JPEG")); len(photos) > 0 {
		d := decoder(t, "center-crop=200x150")
		sources = append(sources, asPNG(t, d.mustRun(t, corpus.Read(t, photos[:1])[0], 0), Shape{Width: 200, Height: 150}))
	}
	files, dir := []string(nil), t.TempDir()
	for n, data := range sources {
		files = append(files, filepath.Join(dir, []string{"drawn", "turned", "noise", "photo"}[n]))
		check.NoError(t, os.WriteFile(files[n], data, 0o666))
	}
	output, cases, worst := check.Python(t, "internal/decode/testdata/originals.py", files...), 0, 0.0
	for ; len(output) > 0; cases++ {
		var want struct {
			File, Steps string
			Shape
		}
		line, rest, _ := bytes.Cut(output, []byte("\n"))
		check.NoError(t, json.Unmarshal(line, &want))
		got, shape, err := decoder(t, want.Steps).run(sources[slices.Index(files, want.File)], 0)
		check.True(t, err == nil && shape == want.Shape, "%s gives %v and not %v: %v", want.Steps, shape, want.Shape, err)
		// Pillow filters along the rows first and we down the columns, so that we clip the overshoot of noise elsewhere.
		if filepath.Base(want.File) != "noise" || !strings.Contains(want.Steps, "resize") {
			difference := meanDifference(got, rest)
			worst = max(worst, difference)
			if difference > limitFor(want.Steps) {
				t.Errorf("%s, %s: %.3f levels apart", filepath.Base(want.File), want.Steps, difference)
			}
		}
		output = rest[len(got):]
	}
	check.True(t, cases > 500, "there were only %d cases", cases)
	t.Logf("at worst %.2f levels apart, in %d cases", worst, cases)
}

var augmentations = []string{
	"brightness=0..3", "contrast=0..3", "saturation=0..3", "sharpness=0..3", "hue=-0.5..0.5", "desaturate", "blur=0.1..4", "blur=0.5..9:kernel=41x5",
	"rotate=-180..180:filter=random", "shear-x=-2..2:filter=bicubic:fill=010203", "affine=-9..9:scale=0.2..3:translate=0.5/0.5:filter=random",
	"random-resized-crop=37x19:filter=lanczos", "resize=15:filter=bicubic", "resize=41x7:filter=nearest", "rand-augment=m20-mstd9-mmax30-n3", "trivial-augment", "grey",
}

func TestAugmentationsAreTheSameWithoutVectors(t *testing.T) {
	if bestVectors() == noVectors {
		t.Skip("this build or processor has no vector code")
	}
	result := newFenced(t)
	rapid.Check(t, func(t *rapid.T) {
		shape, seed := Shape{Width: rapid.IntRange(1, 70).Draw(t, "width"), Height: rapid.IntRange(1, 40).Draw(t, "height")}, rapid.Uint64().Draw(t, "seed")
		data := asPNG(t, noise(seed, shape.Width*shape.Height*rgb), shape)
		for _, last := range append([]string{"posterize=0..8", "solarize=0..256", "solarize=256", "solarize-add=0..128"}, augmentations...) {
			list := rapid.SampledFrom(append([]string{"decode", "grey"}, augmentations...)).Draw(t, "first") + "," + last
			d := decoder(t, list)
			d.renderer.vectors = noVectors
			want, shape, err := d.run(data, seed)
			check.NoError(t, err)
			for d.renderer.vectors = avx2; d.renderer.vectors <= bestVectors() && len(want) <= len(result); d.renderer.vectors++ {
				check.NoError(t, d.Decode(result.last(len(want)), shape, data, seeded.New(seed)))
				check.True(t, bytes.Equal(result.last(len(want)), want), "%s differs", list)
			}
		}
	})
}

func TestEveryColourTurnsAlikeWithoutVectors(t *testing.T) {
	portable, vector := make([]byte, rgb<<16), make([]byte, rgb<<16)
	for red := 0; red < 256; red += 5 {
		for i := range 1 << 16 {
			portable[rgb*i], portable[rgb*i+1], portable[rgb*i+2] = byte(red), byte(i>>8), byte(i)
		}
		copy(vector, portable)
		turnHue(portable, byte(red*7), noVectors)
		turnHue(vector, byte(red*7), bestVectors())
		check.True(t, bytes.Equal(portable, vector), "they differ with a red of %d", red)
	}
}

// One digest serves every build, with or without cgo. Where it changes, so have the pixels that a cache may hold or a
// resumed run expects: raise revision.
func TestAugmentationsKeepTheirPixels(t *testing.T) {
	data, sum := encodePNG(t, pictures.Draw(1, 61, 47)), sha256.New()
	for _, list := range slices.Concat(augmentations, movingSteps, recipes["timm"], recipes["DINOv2"][:3], []string{"torchvision-rand-augment=9"}) {
		for seed := range uint64(8) {
			row := decoder(t, list).mustDecode(t, data, nil, seed, nil)[0]
			sum.Write(row.Pixels)
			fmt.Fprint(sum, row.Erasures)
		}
	}
	check.Equal(t, fmt.Sprintf("%.8x", sum.Sum(nil)), map[int]string{2: "a6244d403f64bb23"}[revision])
}

func TestResizingAPhotoStaysCloseAtAReducedScale(t *testing.T) {
	needTurbo(t)
	for _, data := range corpus.Read(t, corpus.Photos(t)[:10]) {
		whole, shape, err := decoder(t, "decode").run(data, 0)
		check.NoError(t, err)
		for _, list := range []string{"resize=80:filter=bicubic", "resize=40:filter=lanczos"} {
			d := decoder(t, list)
			difference := meanDifference(d.mustRun(t, data, 0), d.mustRun(t, asPNG(t, whole, shape), 0))
			check.True(t, difference < 1.5, "%s: %.2f levels from a full decode", list, difference)
		}
	}
}
