package steps

import (
	"testing"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestWrongAudioStepsNameTheCure(t *testing.T) {
	for text, cure := range map[string]string{
		"logmel=80": "did you mean log-mel?", "mono=1": "takes no value", "crop=10": "as in crop=10s", "resample=16k": "as in resample=16000",
		"speed=0.9/0": "from 0.25 to 4", "fbank=80,crop=1s": "must be last", "fbank=80:dither=1": "only the option scale",
		"speed=1.1:p=0.5": "no options", "mono,": "unknown audio step", "log-mel": "as in log-mel=80", "from=": "name of a field",
	} {
		_, err := ParseSound(text)
		check.ErrorContains(t, err, cure)
	}
}

func TestAudioStepsSplitAtTheFirstDraw(t *testing.T) {
	list, err := ParseSound("resample=8000, speed=1.1,speed=0.9/1,mono,fbank=40")
	check.NoError(t, err)
	fixed, rest := list.Split()
	check.Equal(t, []string{fixed.String(), rest.String()}, []string{"decode,mono,resample=8000,speed=1.1", "decode,speed=0.9/1,fbank=40:scale=32768"})
}

func TestLongestIsWhatTheDrawsReach(t *testing.T) {
	for _, text := range []string{"speed=1.1/0.9/1", "speed=0.8..0.81,resample=8000", "random-crop=2s,speed=0.5/2", "speed=0.5,crop=3s,pad=1s", "pad=9s"} {
		list, err := ParseSound(text)
		check.NoError(t, err)
		longest := 0.0
		for seed := range uint64(200) {
			if ops, rate := list.Draw(nil, 4*16000, 16000, seeded.New(seed)); len(ops) > 0 {
				longest = max(longest, float64(ops[len(ops)-1].To)/float64(rate))
			}
		}
		check.True(t, max(longest-list.Longest(4), list.Longest(4)-longest) < 1.0/8000, "%s reaches %v s, not %v", text, longest, list.Longest(4))
	}
}
