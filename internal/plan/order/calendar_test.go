package order

import (
	"cmp"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/sys/seeded"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestTheCalendarIsAStableSortByDue(t *testing.T) {
	const count = 5000
	for _, reach := range []int64{1, 2, 15, 16, 17, 63, 64, 65, 511, 512, 1023, 1024, 1025, count} {
		for _, start := range []int64{0, 63, 1000} {
			rng, dues := seeded.New(uint64(reach), uint64(start)), make([]int64, count)
			var got, want []int32
			for n := range dues {
				distances := []int64{0, reach - 1, rng.Below(reach)}
				dues[n], want = start+int64(n)+distances[rng.Below(3)], append(want, int32(n))
			}
			slices.SortStableFunc(want, func(a, b int32) int { return cmp.Compare(dues[a], dues[b]) })

			c := newCalendar(start, reach)
			for fed := int64(0); len(got) < count; {
				for ; fed < min(count, c.nextPageEnd()-start); fed++ {
					c.add(dues[fed], nil, int32(fed))
				}
				for c.turnPage(); !c.isPageUsed(); {
					got = append(got, c.pop().sample)
				}
			}
			check.True(t, slices.Equal(got, want), "reach %d from %d gives another order", reach, start)
		}
	}
}
