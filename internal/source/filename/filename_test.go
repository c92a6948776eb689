package filename

import (
	"cmp"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

func TestSortingInParallelSorts(t *testing.T) {
	for _, values := range []int64{1, 3, 1 << 40} {
		items, rng := make([]int64, 100_000), seeded.New()
		for i := range items {
			items[i] = rng.Below(values)
		}
		want := slices.Sorted(slices.Values(items))
		sortInParallel(items, cmp.Compare)
		if !slices.Equal(items, want) {
			t.Errorf("numbers below %d are out of order", values)
		}
	}
}
