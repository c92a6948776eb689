package steps

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/xrash/smetrics"
)

// maxSide bounds the size that a step may ask for.
const maxSide = 8192

// nearest is the name that takes the fewest changes to reach from a misspelt one.
func nearest(wrong string, names []string) string {
	wrong = strings.ToLower(wrong[:min(len(wrong), 64)])
	distance := func(name string) int { return smetrics.WagnerFischer(wrong, name, 1, 1, 2) }
	return slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) })
}

// limits are the numbers that an argument takes.
type limits struct {
	low, high float64
	isWhole   bool
}

func (l limits) String() string {
	if l.isWhole {
		return fmt.Sprintf("a whole number from %g to %g", l.low, l.high)
	}
	return fmt.Sprintf("a number from %g to %g", l.low, l.high)
}

func (l limits) number(text string) (float64, error) {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || !(value >= l.low && value <= l.high) || (l.isWhole && value != math.Trunc(value)) {
		return 0, fmt.Errorf("needs %v", l)
	}
	return value, nil
}

func (l limits) interval(text string) (interval, error) {
	from, to, isRange := strings.Cut(text, "..")
	if !isRange {
		to = from
	}
	low, lowErr := l.number(from)
	high, highErr := l.number(to)
	switch {
	case lowErr != nil || highErr != nil:
		return interval{}, fmt.Errorf("needs %v, or a range LOW..HIGH of them", l)
	case low > high:
		return interval{}, fmt.Errorf("needs the lower end of its range first (%s..%s)", to, from)
	}
	return interval{low, high}, nil
}

// around reads a range, or a number that stands for the range of that much either side of center.
func (l limits) around(center float64, text string) (interval, error) {
	if strings.Contains(text, "..") {
		return l.interval(text)
	}
	reach, err := limits{high: l.high - center}.number(text)
	return interval{max(l.low, center-reach), center + reach}, err
}

// list reads numbers with slashes between them, as many as one of counts.
func (l limits) list(text string, counts ...int) (values []float32, err error) {
	for item := range strings.SplitSeq(text, "/") {
		value, err := l.number(item)
		if err != nil {
			return nil, err
		}
		values = append(values, float32(value))
	}
	if !slices.Contains(counts, len(values)) {
		return nil, fmt.Errorf("needs %s numbers with / between them", strings.ReplaceAll(strings.Trim(fmt.Sprint(counts), "[]"), " ", " or "))
	}
	return values, nil
}

var (
	factors   = limits{high: 100}
	degrees   = limits{low: -360, high: 360}
	slopes    = limits{low: -10, high: 10}
	turns     = limits{low: -0.5, high: 0.5}
	shares    = limits{high: 1}
	anyNumber = limits{low: -1e6, high: 1e6}
)

func wholeNumbers(low, high float64) limits { return limits{low, high, true} }

func ranged(name, preset string, l limits, field func(*step) *interval) argument {
	return argument{name, preset, func(s *step, text string) (err error) {
		*field(s), err = l.interval(text)
		return err
	}}
}

func single[T int | float64](name, preset string, l limits, field func(*step) *T) argument {
	return argument{name, preset, func(s *step, text string) error {
		value, err := l.number(text)
		*field(s) = T(value)
		return err
	}}
}

// choice stores the place of a word among words, where an empty one is a gap.
func choice[T ~int](name, preset string, field func(*step) *T, words ...string) argument {
	valid := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word == "" })
	return argument{name, preset, func(s *step, text string) error {
		if !slices.Contains(valid, text) {
			return fmt.Errorf("needs one of %s (did you mean %s=%s?)", strings.Join(valid, ", "), name, nearest(text, valid))
		}
		*field(s) = T(slices.Index(words, text))
		return nil
	}}
}

func strength(example string, l limits) argument {
	return ranged("", example, l, func(s *step) *interval { return &s.strength })
}

func number(example string, l limits) argument {
	return argument{"", example, func(s *step, text string) error {
		value, err := l.number(text)
		s.strength = interval{value, value}
		return err
	}}
}

func chance(preset string) argument {
	return single("p", preset, shares, func(s *step) *float64 { return &s.chance })
}

func scale(preset string, l limits) argument {
	return ranged("scale", preset, l, func(s *step) *interval { return &s.scale })
}

func ratio(preset string) argument {
	return ranged("ratio", preset, limits{low: 0.001, high: 1000}, func(s *step) *interval { return &s.ratio })
}

var resizeFilter = choice("filter", "bilinear", func(s *step) *Filter { return &s.filter }, "bilinear", "nearest", "bicubic", "lanczos", "random")

// warpFilter lacks Lanczos, as Pillow's warps do.
func warpFilter(preset string) argument {
	return choice("filter", preset, func(s *step) *Filter { return &s.filter }, "bilinear", "nearest", "bicubic", "", "random")
}

func color(name, preset string) argument {
	return argument{name, preset, func(s *step, text string) error {
		bytes, err := hex.DecodeString(strings.TrimPrefix(text, "#"))
		if err != nil || len(bytes) != len(s.fill) {
			return errors.New("needs a colour of six hexadecimal digits")
		}
		s.fill = Color(bytes)
		return nil
	}}
}

func parseSize(s *step, text string) error {
	across, down, hasBoth := strings.Cut(text, "x")
	if !hasBoth {
		down = across
	}
	width, widthErr := strconv.Atoi(across)
	height, heightErr := strconv.Atoi(down)
	if widthErr != nil || heightErr != nil || min(width, height) < 1 || max(width, height) > maxSide {
		return fmt.Errorf("needs a size from 1 to %d, as one number or WIDTHxHEIGHT", maxSide)
	}
	s.size, s.isOneNumber = Shape{width, height}, !hasBoth
	return nil
}

var size = argument{"", "224", parseSize}

func checkFields(_ *step, text string) error {
	fields := strings.Split(text, "+")
	isRepeated := len(slices.Compact(slices.Sorted(slices.Values(fields)))) < len(fields)
	if slices.Contains(fields, "") || isRepeated || (len(fields) > 1 && slices.Contains(fields, "*")) {
		return errors.New("needs the name of a field, different names with + between them, or *")
	}
	return nil
}

func setFields(s *step, to *Settings) {
	fields := strings.Split(s.word, "+")
	to.Field, to.Paired, to.TakesAll = fields[0], nil, s.word == "*"
	if to.TakesAll {
		to.Field = ""
	} else if len(fields) > 1 {
		to.Paired = fields
	}
}
