package steps

var (
	black       = color("fill", "000000")
	padMode     = choice("pad-mode", "constant", func(s *step) *Padding { return &s.padding }, "constant", "edge", "reflect", "symmetric")
	warpOptions = []argument{warpFilter("bilinear"), black}
	memberCount = number("2", wholeNumbers(1, 1000))
)

// table has every step. docs/pictures.md describes them.
var table = []definition{
	{name: "resize", value: size, resultShape: resizedShape, draw: drawResize, options: []argument{
		choice("side", "", func(s *step) *int { return &s.side }, "", "short", "long"),
		longestSide, choice("round", "down", func(s *step) *int { return &s.rounding }, "down", "nearest"), resizeFilter,
	}},
	{name: "random-resized-crop", value: size, resultShape: ownSize, isRandom: true, draw: drawRandomResizedCrop, options: []argument{
		scale("0.08..1", factors), ratio("0.75..1.3333333333333333"), resizeFilter,
	}},
	{name: "center-crop", value: size, resultShape: ownSize, draw: drawCenterCrop, options: []argument{
		black, padMode, choice("round", "nearest", func(s *step) *int { return &s.rounding }, "", "nearest", "down"),
	}},
	{name: "pad", value: size, resultShape: ownSize, draw: drawCenterCrop, options: []argument{black, padMode}},
	{name: "random-crop", value: size, resultShape: randomCropShape, isRandom: true, draw: drawRandomCrop, options: []argument{margins, padIfNeeded, black, padMode}},
	{name: "bucket", value: size, resultShape: ownSize, isRandom: true, draw: drawBucket, options: bucketOptions},
	{name: "border", value: argument{"", "4", margins.parse}, resultShape: borderedShape, followsPicture: true, draw: drawBorder, options: []argument{black, padMode}},
	{name: "resize-area", value: strength("3136..1003520", wholeNumbers(1, maxPixels)), resultShape: shapeOfArea, followsPicture: true, draw: drawResize, options: []argument{
		multiple("multiple", "28"), resizeFilter,
	}},
	{name: "resize-patches", value: number("256", wholeNumbers(1, 1<<20)), resultShape: shapeOfPatches, followsPicture: true, draw: drawResize, options: []argument{
		multiple("patch", "16"), resizeFilter,
	}},
	drawnResize("scale-jitter", size, jitteredShape, scale("0.1..2", limits{low: 0.001, high: 100})),
	drawnResize("random-resize", ranged("", "480..800", wholeNumbers(1, maxSide), func(s *step) *interval { return &s.count }), randomlyResizedShape),
	drawnResize("random-shortest-size", argument{"", "480/640/800", parseSides}, shortestSizeShape, single("max", "", wholeNumbers(1, maxSide), func(s *step) *int { return &s.longest })),
	{name: "zoom-out", value: strength("1..4", limits{low: 1, high: 100}), resultShape: largestZoom, followsPicture: true, drawsShape: true, isRandom: true, draw: drawZoomOut, options: []argument{
		chance("0.5"), black,
	}},
	{name: "flip", draw: drawOp(Flip), options: []argument{chance("0.5")}},
	{name: "vertical-flip", draw: drawOp(VerticalFlip), options: []argument{chance("0.5")}},

	{name: "rotate", value: strength("-30..30", degrees), draw: drawWarp(rotate), options: warpOptions},
	{name: "shear-x", value: strength("-0.3..0.3", slopes), draw: drawWarp(shearX), options: warpOptions},
	{name: "shear-y", value: strength("-0.3..0.3", slopes), draw: drawWarp(shearY), options: warpOptions},
	{name: "translate-x", value: strength("-0.1..0.1", slopes), draw: drawWarp(translateX), options: warpOptions},
	{name: "translate-y", value: strength("-0.1..0.1", slopes), draw: drawWarp(translateY), options: warpOptions},
	{name: "affine", value: strength("-15..15", degrees), isRandom: true, draw: drawAffine, options: []argument{
		pair("translate", limits{low: -1, high: 1}, func(s *step) *[2]interval { return &s.shift }), scale("1", limits{low: 0.01, high: 100}),
		pair("shear", limits{low: -80, high: 80}, func(s *step) *[2]interval { return &s.shear }), warpFilter("bilinear"), black,
	}},

	{name: "brightness", value: strength("0.6..1.4", factors), draw: drawOp(Brightness)},
	{name: "contrast", value: strength("0.6..1.4", factors), draw: drawOp(Contrast)},
	{name: "saturation", value: strength("0.6..1.4", factors), draw: drawOp(Saturation)},
	{name: "sharpness", value: strength("2", factors), draw: drawOp(Sharpness)},
	{name: "hue", value: strength("-0.1..0.1", turns), draw: drawOp(Hue)},
	{name: "desaturate", draw: drawOp(Saturation)},
	{name: "auto-contrast", draw: drawOp(AutoContrast)},
	{name: "equalize", draw: drawOp(Equalize)},
	{name: "invert", draw: drawOp(Solarize)},
	{name: "posterize", value: strength("4", wholeNumbers(0, 8)), draw: drawWholeOp(Posterize)},
	{name: "solarize", value: strength("128", limits{high: 256}), draw: drawOp(Solarize)},
	{name: "solarize-add", value: strength("64", wholeNumbers(0, 128)), draw: drawWholeOp(SolarizeAdd)},
	{name: "color-jitter", value: jitterAmounts, isRandom: true, draw: drawJitter},
	{name: "photometric-distort", value: argument{"", "0.125/0.5/0.5/0.05", jitterAmounts.parse}, isRandom: true, draw: drawDistortion, options: []argument{
		single("each", "0.5", shares, func(s *step) *float64 { return &s.chanceOfEach }),
	}},
	{name: "blur", value: strength("0.1..2", limits{low: 0.001, high: 1000}), draw: drawBlur, options: []argument{blurKernel}},

	{name: "rand-augment", value: argument{"", "m9-mstd0.5-inc1", parsePolicy}, isRandom: true, draw: drawTimmRandAugment, options: []argument{
		warpFilter("random"), color("fill", "7c7468"), // ImageNet's mean colour
	}},
	{name: "torchvision-rand-augment", value: strength("9", wholeNumbers(0, 999)), isRandom: true, draw: drawTorchvisionRandAugment, options: []argument{
		ranged("ops", "2", wholeNumbers(0, 100), func(s *step) *interval { return &s.count }), bins, warpFilter("nearest"), black,
	}},
	{name: "trivial-augment", isRandom: true, draw: drawTrivialAugment, options: []argument{bins, warpFilter("nearest"), black}},
	{name: "random-apply", value: memberCount, draw: drawAllMembers, options: []argument{chance("0.5")}},
	{name: "random-choice", value: memberCount, isRandom: true, draw: drawOneMember},
	{name: "erase", isRandom: true, draw: drawErase, options: []argument{
		chance("0.25"), eraseValue, scale("0.02..0.3333333333333333", shares), ratio("0.3..3.3333333333333335"),
		ranged("count", "1", wholeNumbers(1, 32), func(s *step) *interval { return &s.count }),
	}},

	{name: "decode", set: func(*step, *Settings) {}},
	{name: "grey", set: func(_ *step, to *Settings) { to.Channels = 1 }},
	{name: "gray", set: func(_ *step, to *Settings) { to.Channels = 1 }},
	{name: "ignore-exif", set: func(_ *step, to *Settings) { to.IgnoresEXIF = true }},
	{name: "ignore-alpha", set: func(_ *step, to *Settings) { to.IgnoresAlpha = true }},
	{name: "background", value: color("", "000000"), set: func(s *step, to *Settings) { to.Background = s.fill }},
	{name: "mask-fill", value: number("255", wholeNumbers(0, 255)), set: func(s *step, to *Settings) { to.MaskFill = byte(s.strength.low) }},
	{name: "from", value: argument{"", "left.jpg", checkFields}, set: setFields},
	{name: padToLargest, set: func(s *step, to *Settings) { to.PadMultiple = s.multiple }, options: []argument{multiple("multiple", "1")}},
	{name: "patches", value: number("16", wholeNumbers(1, 256)), set: setPatches, options: patchOptions},
	{name: "normalize", set: func(s *step, to *Settings) { to.Normalizes, to.Mean, to.Std = true, s.values, s.std }, options: []argument{
		{"mean", "", func(s *step, text string) (err error) {
			s.values, err = anyNumber.list(text, 1, 3)
			return err
		}},
		{"std", "", func(s *step, text string) (err error) {
			s.std, err = limits{low: 1e-6, high: 1e6}.list(text, 1, 3)
			return err
		}},
	}},
}
