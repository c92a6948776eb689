package steps

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestMain(m *testing.M) { check.Main(m) }

func mustParse(t check.T, text string) *List {
	list, err := Parse(text)
	check.NoError(t, err)
	return list
}

func TestBadStepsAreRefusedByName(t *testing.T) {
	for text, want := range map[string]string{
		"blurr=1":                            `unknown image step "blurr=1";did you mean blur?`,
		"RandomResizedCrop=224":              "did you mean random-resized-crop?",
		"colour_jitter=0.4":                  "did you mean color-jitter?",
		"centre-crop=3":                      "did you mean center-crop?",
		"hflip":                              "did you mean flip?",
		"flip,":                              "unknown;comma",
		"resize=9,filter=bicubic":            "after a colon;:filter=bicubic",
		"resize":                             "needs a size;resize=224",
		"resize=0":                           "needs a size from 1 to 8192",
		"resize=3x":                          "WIDTHxHEIGHT",
		"flip=0.3":                           "takes no value;flip:p=0.3",
		"grey=1":                             "takes no value (did you mean grey?)",
		"grey:p=0.2":                         "takes no options",
		"resize=9:filtre=bicubic":            `unknown option "filtre";did you mean filter?`,
		"resize=9:filter=cubic":              "did you mean filter=bicubic?",
		"rotate=9:filter=lanczos":            "needs one of bilinear, nearest, bicubic, random",
		"resize=9:p=0.5":                     "cannot take the option p",
		"resize=9x9:max=20":                  "option max;keeps the picture's proportions",
		"flip:p=2":                           "option p needs a number from 0 to 1",
		"flip:p=0.1:p=0.2":                   "given twice",
		"brightness=1.4..0.6":                "lower end;0.6..1.4",
		"brightness=0.6-1.4":                 "LOW..HIGH",
		"brightness=NaN":                     "from 0 to 100",
		"hue=0.6":                            "from -0.5 to 0.5",
		"posterize=2.5":                      "whole number",
		"blur=1:kernel=8":                    "odd size",
		"color-jitter=1/1":                   "BRIGHTNESS/CONTRAST",
		"color-jitter=1/1/1/1":               "from 0 to 0.5 for its hue",
		"random-crop=9:pad=1/2/3":            "1 or 2 or 4 numbers",
		"random-resized-crop=9:ratio=0..1":   "option ratio",
		"center-crop=8,random-crop=9":        "8x8 is too small for random-crop=9",
		"rand-augment":                       "m9-mstd0.5-inc1",
		"rand-augment=m9-std0.5":             `"std0.5";did you mean mstd0.5?`,
		"rand-augment=m9-inc2":               "from 0 to 1 after inc",
		"torchvision-rand-augment=31":        "option bins;from 32",
		"random-apply=2,flip":                "needs that many steps after it, and has 1",
		"random-apply=1,resize=9":            `"resize=9";keep the shape`,
		"normalize,flip":                     "must be last",
		"normalize,normalize":                "must be last",
		"erase,normalize":                    "after normalize",
		"erase,flip":                         "follows erase",
		"erase:value=red":                    "noise, random-color",
		"normalize:std=0":                    "option std",
		"grey,normalize:mean=0.1/0.2/0.3":    "one channel",
		"background=red":                     "six hex",
		"pad=9:fill=1234":                    "option fill;six hex",
		"ignore-alpha,background=000000":     "no effect",
		"mask-fill=256":                      "from 0 to 255",
		"from=":                              "name of a field",
		strings.Repeat("flip,", 1000) + "rr": "limit is 1000",
	} {
		_, err := Parse(text)
		check.True(t, err != nil, "%s was taken", text)
		check.ErrorContains(t, err, strings.Split(want, ";")...)
	}
}

func TestSettings(t *testing.T) {
	list := mustParse(t, "flip, normalize:std=2:mean=0.5/0.25/1,erase:count=1..3,from=left.png,erase:value=1/2/3,mask-fill=255,ignore-alpha")
	check.Equal(t, list.Settings, Settings{
		Field: "left.png", Channels: 3, Background: white, IgnoresAlpha: true, MaskFill: 255, Normalizes: true, Mean: []float32{0.5, 0.25, 1}, Std: []float32{2},
	})
	check.Equal(t, list.MaxErasures(), 4)
	check.Equal(t, list.String(), "decode,ignore-alpha,from=left.png,mask-fill=255,flip,normalize:mean=0.5/0.25/1:std=2,erase:count=1..3,erase:value=1/2/3")
}

func TestShapes(t *testing.T) {
	for text, want := range map[string]Shape{
		"resize=8,flip": {}, "resize=8:side=long": {}, "resize=8x4:side=short": {}, "resize=8x4": {8, 4}, "pad=8x4,resize=2": {4, 2}, "resize=9,random-crop=3x5,rotate=3": {3, 5},
	} {
		shape, ok := mustParse(t, text).FixedShape()
		check.True(t, shape == want && ok == (want != Shape{}), "%s gives %v", text, shape)
	}
	_, err := mustParse(t, "random-crop=9:pad=1").ShapeAfter(Shape{20, 6})
	check.ErrorContains(t, err, "20x6 is too small", "pad-if-needed")
}

func TestErasedValues(t *testing.T) {
	d := Drawing{Shape: Shape{50, 50}}
	check.NoError(t, mustParse(t, "erase:p=1,erase:p=1:value=random-color,erase:p=1:value=-2,erase:p=1:value=1/2/3").Draw(&d))
	var got []Erasure
	for _, box := range d.Erasures {
		got = append(got, Erasure{Value: box.Value, NoiseSeed: min(box.NoiseSeed, 1), IsOneColor: box.IsOneColor})
	}
	check.Equal(t, got, []Erasure{{NoiseSeed: 1}, {NoiseSeed: 1, IsOneColor: true}, {Value: [3]float32{-2, -2, -2}}, {Value: [3]float32{1, 2, 3}}})
}

func TestTheManualHasEveryStepAndOptionAndItsExamplesParse(t *testing.T) {
	manual, err := os.ReadFile(check.Root("docs/pictures.md"))
	check.NoError(t, err)
	for _, d := range table {
		for _, name := range append(namesOf(d.allOptions()), d.name) {
			check.True(t, regexp.MustCompile("[`:]"+name+"[`=:]").Match(manual), "the manual lacks %s of %s", name, d.name)
		}
	}
	examples := regexp.MustCompile(`(?:--image |--view '[^=]+=)([a-z][^\s'\x60]+)`).FindAllSubmatch(manual, -1)
	check.True(t, len(examples) > 5, "there are only %d examples", len(examples))
	for _, example := range examples {
		mustParse(t, string(example[1]))
	}
}

func FuzzParse(f *testing.F) {
	for _, d := range table {
		text := strings.TrimSuffix(d.name+"="+d.value.preset, "=")
		for _, option := range d.allOptions() {
			if option.preset != "" {
				text += ":" + option.name + "=" + option.preset
			}
		}
		mustParse(f, text+strings.Repeat(",flip", 2*strings.Count(d.name, "random-")))
		f.Add(text, uint8(40), uint8(3))
	}
	f.Fuzz(func(t *testing.T, text string, width, height uint8) {
		list, err := Parse(text)
		if err != nil {
			return
		}
		check.Equal(t, mustParse(t, list.String()).String(), list.String())
		d := Drawing{Shape: Shape{1 + int(width), 1 + int(height)}}
		want, err := list.ShapeAfter(d.Shape)
		drawErr := list.Draw(&d)
		if _, isFixed := list.FixedShape(); !list.DrawsShape() || (isFixed && err == nil && drawErr == nil) {
			check.True(t, (err == nil) == (drawErr == nil) && (err != nil || d.Shape == want), "%v (%v) is not %v (%v)", d.Shape, drawErr, want, err)
		}
		for _, op := range d.Ops {
			check.True(t, op.Kind != Resize || op.Box.IsInside(op.From), "%+v reaches outside", op)
		}
	})
}
