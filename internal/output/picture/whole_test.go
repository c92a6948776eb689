package picture

import (
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestWholePicturesAreReadAndKeptOnlyWhileThatIsFaster(t *testing.T) {
	const turns = 10 * probeTurns
	count := func(p *wholePictures) (counts [2]int) {
		for range turns {
			if reads, keeps := p.choose(); reads {
				counts[0]++
				counts[1] += map[bool]int{true: 1}[keeps]
			}
		}
		return counts
	}
	check.Equal(t, count(&wholePictures{}), [2]int{turns, turns})
	check.Equal(t, count(&wholePictures{reading: 1, decoding: 2}), [2]int{turns - 10, turns - 10})
	check.Equal(t, count(&wholePictures{reading: 2, decoding: 1}), [2]int{10, 0})
	full := &wholePictures{}
	full.noteFull()
	check.Equal(t, count(full), [2]int{turns, turns - probeTurns + 1})
}
