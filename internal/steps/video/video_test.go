package video

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

// thirtyASecond has its times in milliseconds, as Matroska does.
func thirtyASecond(frames int) (times []float64) {
	for frame := range frames + 1 {
		times = append(times, math.Round(float64(frame)/30*1000)/1000)
	}
	return times
}

func TestEveryClipThatFitsIsDrawnAndNoOther(t *testing.T) {
	for _, c := range []struct {
		steps string
		times []float64 // and the end
		want  string
	}{
		{"clip=3", thirtyASecond(5), "[[0 1 2] [1 2 3] [2 3 4]]"},
		{"clip=3:stride=4", thirtyASecond(10), "[[0 4 8] [1 5 9]]"},
		{"clip=3:stride=4:start=first", thirtyASecond(99), "[[0 4 8]]"},
		{"clip=4:start=center", thirtyASecond(10), "[[3 4 5 6]]"},
		{"clip=2:stride=4:start=center", thirtyASecond(10), "[[2 6]]"},
		{"clip=3:fps=10:start=center", thirtyASecond(31), "[[12 15 18]]"},
		{"clip=4:stride=9:start=center", thirtyASecond(4), "[[0 3 3 3]]"},
		{"clip=4:stride=2", thirtyASecond(4), "[[0 2 3 3]]"},
		{"clip=2", thirtyASecond(1), "[[0 0]]"},
		{"clip=3:fps=10", thirtyASecond(9), "[[0 3 6] [1 4 7] [2 5 8]]"},
		{"clip=3:fps=15:stride=2", thirtyASecond(10), "[[0 4 8] [1 5 9]]"},
		{"clip=4:fps=60:start=first", thirtyASecond(9), "[[0 0 1 1]]"},
		{"clip=3:fps=1", thirtyASecond(40), "[[0 30 39]]"},
		{"clip=3:fps=1", []float64{5, 5.1, 5.2, 6.05, 7.15, 7.18}, "[[0 2 3] [1 3 3]]"},
		{"spread=4", thirtyASecond(11), "[[0 3 7 10]]"},
		{"spread=4", thirtyASecond(2), "[[0 0 1 1]]"},
		{"spread=1", thirtyASecond(9), "[[0]]"},
	} {
		clip, _, err := Parse(c.steps)
		check.NoError(t, err)
		again, _, err := Parse(clip.String())
		check.True(t, err == nil && again == clip, "%s is spelled %s: %v", c.steps, &clip, err)
		seen, last := map[string]bool{}, len(c.times)-1
		for seed := range uint64(100) {
			seen[fmt.Sprint(clip.Draw(nil, c.times[:last], c.times[last], seeded.New(seed)))] = true
		}
		check.Equal(t, c.steps+fmt.Sprint(slices.Sorted(maps.Keys(seen))), c.steps+c.want)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for steps, want := range map[string]string{
		"resize=224,clip=8": "begin them with clip", "clip": "as in clip=16", "spread=0": "from 1 to 4096", "clip=8,spread=8": "keep one",
		"clip=8:stride=0": "stride needs", "clip=8:fps=NaN": "fps needs", "clip=8:start=last": "random, first, center or spread",
		"clip=8:step=2": "stride, fps, start and count", "clip=8:fps=1:fps=2": "twice", "spread=8:stride=2": "no options",
	} {
		_, _, err := Parse(steps)
		check.ErrorContains(t, err, want)
	}
}
