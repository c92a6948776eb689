// Package video reads the step that begins a list of video steps, such as "clip=16:stride=4", and draws from it the
// numbers of a clip's frames. The steps after it are those of pictures.
package video

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sort"
	"strconv"
	"strings"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

const maxLength = 4096

// Clip says which frames to take.
type Clip struct {
	Length int // in frames
	// Count, unless 0, is how many clips are taken, and gives them an axis.
	Count int
	// IgnoresRotation leaves the frames as they are stored.
	IgnoresRotation bool

	isSpread bool
	start    string // random, first, center or spread; empty for spread=T
	stride   int
	rate     float64 // frames a second, or 0 for the video's own
}

// IsRandom reports whether one video can give different frames.
func (c *Clip) IsRandom() bool { return c.start == "random" }

// String parses to the same clip. The decoded cache has it in its keys.
func (c *Clip) String() string {
	text := fmt.Sprintf("clip=%d:stride=%d:start=%s", c.Length, c.stride, c.start)
	if c.isSpread {
		text = fmt.Sprint("spread=", c.Length)
	}
	if c.rate > 0 {
		text += fmt.Sprint(":fps=", c.rate)
	}
	if c.Count > 0 {
		text += fmt.Sprint(":count=", c.Count)
	}
	if c.IgnoresRotation {
		text += ",ignore-rotation"
	}
	return text
}

// Parse returns the clip, and the picture steps that follow it.
func Parse(text string) (clip Clip, pictureSteps string, err error) {
	items := strings.Split(text, ",")
	first := strings.TrimSpace(items[0])
	if !choosesFrames(first) {
		return clip, "", fmt.Errorf("the video steps begin with %q; begin them with clip=FRAMES or spread=FRAMES, as in clip=16:stride=4,resize=224x224", first)
	}
	var rest []string
	for _, item := range items[1:] {
		switch name := strings.TrimSpace(item); {
		case choosesFrames(name):
			return clip, "", fmt.Errorf("the video steps %q and %q both choose the frames; keep one of them", first, item)
		case name == "ignore-rotation":
			clip.IgnoresRotation = true
		case name != "ignore-exif": // a video has none, and a transform's steps begin with this
			rest = append(rest, item)
		}
	}
	if err := clip.parse(strings.Split(first, ":")); err != nil {
		return clip, "", fmt.Errorf("video step %q: %w", first, err)
	}
	return clip, cmp.Or(strings.Join(rest, ","), "decode"), nil
}

func choosesFrames(item string) bool {
	name, _, _ := strings.Cut(item, "=")
	return name == "clip" || name == "spread"
}

func (c *Clip) parse(parts []string) (err error) {
	name, value, _ := strings.Cut(parts[0], "=")
	c.Length, err = strconv.Atoi(value)
	c.isSpread = name == "spread"
	switch {
	case err != nil || c.Length < 1 || c.Length > maxLength:
		return fmt.Errorf("it needs a number of frames from 1 to %d, as in %s=16", maxLength, name)
	case c.isSpread && len(parts) > 1:
		return errors.New("it takes no options")
	case c.isSpread:
		return nil
	}
	c.stride, c.start = 1, "random"
	isGiven := map[string]bool{}
	for _, part := range parts[1:] {
		name, value, _ := strings.Cut(part, "=")
		if isGiven[name] {
			return fmt.Errorf("the option %s is given twice", name)
		}
		isGiven[name] = true
		if err := c.parseOption(name, value); err != nil {
			return err
		}
	}
	if c.Count > 1 && c.start != "random" && c.start != "spread" {
		return errors.New("its clips would all be the same (use start=spread)")
	}
	return nil
}

// Frames is the number in all of a sample's clips.
func (c *Clip) Frames() int { return c.Length * max(1, c.Count) }

func (c *Clip) parseOption(name, value string) (err error) {
	switch name {
	case "stride":
		c.stride, err = strconv.Atoi(value)
		if err != nil || c.stride < 1 || c.stride > 100_000 {
			return errors.New("the option stride needs a whole number from 1 to 100000")
		}
	case "fps":
		c.rate, err = strconv.ParseFloat(value, 64)
		if err != nil || !(c.rate >= 0.001 && c.rate <= 1000) {
			return errors.New("the option fps needs a number from 0.001 to 1000")
		}
	case "count":
		c.Count, err = strconv.Atoi(value)
		if err != nil || c.Count < 1 || c.Frames() > maxLength {
			return fmt.Errorf("the option count needs a whole number, with at most %d frames in all", maxLength)
		}
	case "start":
		c.start = value
		if value != "random" && value != "first" && value != "center" && value != "spread" {
			return errors.New("the option start needs random, first, center or spread")
		}
	default:
		return fmt.Errorf("unknown option %q (its options are stride, fps, start and count)", name)
	}
	return nil
}

// timeRounding keeps a frame that is due at a time from seeming late. Matroska rounds times to milliseconds.
const timeRounding = 0.001

// Draw appends the numbers of each clip's frames, which never fall within it. times has the second at which each of the video's frames
// is shown, and end is when the last one ends.
func (c *Clip) Draw(numbers []int, times []float64, end float64, random *seeded.Rand) []int {
	for number := range max(1, c.Count) {
		numbers = c.drawOne(numbers, number, times, end, random)
	}
	return numbers
}

func (c *Clip) drawOne(numbers []int, clip int, times []float64, end float64, random *seeded.Rand) []int {
	last, reach := len(times)-1, (c.Length-1)*c.stride
	starts := len(times) - reach // how many frames a whole clip can begin at
	if c.rate > 0 {
		starts = sort.SearchFloat64s(times, end-float64(reach)/c.rate-timeRounding)
	}
	first := 0
	switch {
	case starts <= 1:
	case c.IsRandom():
		first = int(random.Below(int64(starts)))
	case c.start == "spread" && c.Count > 1:
		first = int(math.RoundToEven(float64(clip*(starts-1)) / float64(c.Count-1)))
	case c.start == "center" || c.start == "spread":
		first = (starts - 1) / 2
	}
	for i := range c.Length {
		number := min(first+i*c.stride, last)
		switch {
		case c.isSpread:
			number = int(math.RoundToEven(float64(i*last) / float64(max(1, c.Length-1))))
		case c.rate > 0 && i > 0:
			number = sort.SearchFloat64s(times, times[first]+float64(i*c.stride)/c.rate+timeRounding) - 1
		}
		numbers = append(numbers, number)
	}
	return numbers
}
