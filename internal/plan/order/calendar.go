package order

import (
	"math/bits"
	"slices"
)

// maxPageBits keeps a page, and the counts that sort it, within a few lines of the processor's cache.
const maxPageBits = 6

// calendar gives samples back in the order of the places at which they are due, and those due at one place in the order
// in which they came. It files them on pages of neighbouring places, and sorts a page as its turn comes. A heap would
// miss the cache at each of its levels.
type calendar struct {
	pageBits int
	next     int64             // the number of the page to turn to
	pages    [][]waitingSample // a ring
	turn     int               // where in it that page is
	open     []waitingSample   // the page last turned to, sorted
	used     int               // of open
}

type waitingSample struct {
	visit  *ChunkVisit
	sample int32
	slot   uint8 // on its page
}

// newCalendar starts at a place. No sample may be due as far as reach past the end of the next page.
func newCalendar(start, reach int64) calendar {
	pageBits := min(maxPageBits, bits.Len64(uint64(reach/16)))
	return calendar{pageBits: pageBits, next: start >> pageBits, pages: make([][]waitingSample, reach>>pageBits+2)}
}

func (c *calendar) page(number int64) *[]waitingSample {
	i := c.turn + int(number-c.next)
	if i >= len(c.pages) {
		i -= len(c.pages)
	}
	return &c.pages[i]
}

func (c *calendar) nextPageEnd() int64 { return (c.next + 1) << c.pageBits }

func (c *calendar) isPageUsed() bool { return c.used == len(c.open) }

func (c *calendar) add(due int64, visit *ChunkVisit, sample int32) {
	page := c.page(due >> c.pageBits)
	if *page == nil {
		*page = make([]waitingSample, 0, 5<<c.pageBits/4) // the mean, and two deviations
	}
	*page = append(*page, waitingSample{visit, sample, uint8(due & (1<<c.pageBits - 1))})
}

func (c *calendar) pop() waitingSample {
	c.used++
	return c.open[c.used-1]
}

func (c *calendar) turnPage() {
	page := c.page(c.next)
	var starts [1<<maxPageBits + 1]int32
	for _, sample := range *page {
		starts[sample.slot+1]++
	}
	for slot := range 1 << c.pageBits {
		starts[slot+1] += starts[slot]
	}
	c.open, c.used = slices.Grow(c.open[:0], len(*page))[:len(*page)], 0
	for _, sample := range *page {
		c.open[starts[sample.slot]] = sample
		starts[sample.slot]++
	}
	*page = (*page)[:0]
	c.next, c.turn = c.next+1, (c.turn+1)%len(c.pages)
}

func (c *calendar) all(yield func(waitingSample) bool) {
	for _, page := range append([][]waitingSample{c.open[c.used:]}, c.pages...) {
		for _, sample := range page {
			if !yield(sample) {
				return
			}
		}
	}
}
