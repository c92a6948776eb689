package table

import (
	"cmp"
	"iter"
	"slices"
	"sort"
)

const (
	// leastSpanBytes keeps requests large enough to be worth their latency.
	leastSpanBytes = 2 << 20
	// spanPerRepeat is how many times larger a span is than the pages that its neighbour has to fetch too.
	spanPerRepeat = 12
)

// Spans cuts the file into runs of rows that are fetched and decoded by themselves, and returns the first row of each. A
// span is one or more row groups, or a part of one that has a page index. Saved states depend on these cuts.
func (f *Footer) Spans() (starts []int64) {
	pending := int64(leastSpanBytes) // the bytes of the open span
	for _, group := range f.groups {
		if pending >= leastSpanBytes {
			starts, pending = append(starts, group.firstRow), 0
		}
		cuts := group.cuts()
		for _, row := range cuts {
			starts = append(starts, group.firstRow+row)
		}
		pending += group.bytes
		if cuts != nil {
			pending = leastSpanBytes
		}
	}
	return starts
}

// cuts returns the rows at which the group is divided. They begin pages of its largest column.
func (g *rowGroup) cuts() (cuts []int64) {
	if len(g.chunks) == 0 {
		return nil
	}
	largest, start := slices.MaxFunc(g.chunks, func(a, b columnChunk) int { return cmp.Compare(a.Size, b.Size) }), int64(0)
	bytesOf := func(rows int64) int64 { return int64(float64(g.bytes) / float64(g.rows) * float64(rows)) }
	for _, page := range largest.pages {
		row := page.FirstRowIndex
		before, after := bytesOf(row-start), 2*bytesOf(g.rows-row)
		if min(before, after) >= leastSpanBytes && min(before, after) >= spanPerRepeat*g.repeatedAt(row) {
			cuts, start = append(cuts, row), row
		}
	}
	return cuts
}

// repeatedAt counts the bytes that the spans on both sides of a row would fetch.
func (g *rowGroup) repeatedAt(row int64) (bytes int64) {
	for i := range g.chunks {
		dictionary, pages, firstRow := g.chunks[i].locate(row, row+1)
		bytes += dictionary.Size
		if firstRow < row {
			bytes += pages.Size
		}
	}
	return bytes
}

// locate returns what holds some of the group's rows, and the row that those pages begin with. dictionary is empty where
// it is among the pages, or is not needed.
func (c *columnChunk) locate(from, to int64) (dictionary, pages Range, firstRow int64) {
	if c.pages == nil {
		return Range{}, c.Range, 0
	}
	first := sort.Search(len(c.pages), func(i int) bool { return c.pages[i].FirstRowIndex > from }) - 1
	next, end := sort.Search(len(c.pages), func(i int) bool { return c.pages[i].FirstRowIndex >= to }), c.End()
	if next < len(c.pages) {
		end = c.pages[next].Offset
	}
	if first < c.dictionaryUsers {
		dictionary = Range{c.Offset, c.pages[0].Offset - c.Offset}
	}
	return dictionary, Range{c.pages[first].Offset, end - c.pages[first].Offset}, c.pages[first].FirstRowIndex
}

// Selection is some of a file's rows and columns.
type Selection struct {
	*Footer
	From, To int64
	root     *node
	leaves   []*node
}

// Select selects rows, with the values and the files of the columns that the functions accept. nil accepts all.
func (f *Footer) Select(from, to int64, wantsValue, wantsFiles func(column string) bool) Selection {
	s := Selection{Footer: f, From: from, To: to, root: new(*f.root)}
	s.root.children, s.root.leaves = nil, 0
	for _, column := range f.root.children {
		files := column.mayHoldFile() && (wantsFiles == nil || wantsFiles(column.name))
		value := files || wantsValue == nil || wantsValue(column.name) // a file's path may give it its ending
		if value || column.mayHoldFile() {                             // whose number decides the names of fields
			kept := column.pruned(func(leaf *node) bool { return files || (value && (!leaf.isBinary || !column.mayHoldFile())) })
			s.root.children, s.root.leaves = append(s.root.children, kept), s.root.leaves+kept.leaves
		}
	}
	s.leaves = s.root.appendLeaves(nil)
	return s
}

// groupPart is the selected rows of a group, counted from its start.
type groupPart struct {
	*rowGroup
	from, to int64
}

func (s Selection) parts() iter.Seq[groupPart] {
	return func(yield func(groupPart) bool) {
		first := sort.Search(len(s.groups), func(i int) bool { return s.groups[i].firstRow+s.groups[i].rows > s.From })
		for i := first; i < len(s.groups) && s.groups[i].firstRow < s.To; i++ {
			group := &s.groups[i]
			if !yield(groupPart{group, max(0, s.From-group.firstRow), min(group.rows, s.To-group.firstRow)}) {
				return
			}
		}
	}
}

// Ranges returns the bytes that Read needs, in ascending order and with neighbours joined.
func (s Selection) Ranges() (joined []Range) {
	var all []Range
	for part := range s.parts() {
		for _, leaf := range s.leaves {
			dictionary, pages, _ := part.chunks[leaf.number].locate(part.from, part.to)
			all = append(all, dictionary, pages)
		}
	}
	slices.SortFunc(all, func(a, b Range) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, r := range all {
		if last := len(joined) - 1; last >= 0 && r.Offset <= joined[last].End() {
			joined[last].Size = max(joined[last].Size, r.End()-joined[last].Offset)
		} else if r.Size > 0 {
			joined = append(joined, r)
		}
	}
	return joined
}

// WorkingBytes estimates the memory that Read takes: a page of each column, and the largest once more as it is stored.
func (s Selection) WorkingBytes() (most int64) {
	for part := range s.parts() {
		var pages, largest int64
		for _, leaf := range s.leaves {
			chunk := &part.chunks[leaf.number]
			page := chunk.inflatedBytes / int64(max(1, chunk.pageCount))
			pages, largest = pages+page, max(largest, page)
		}
		most = max(most, pages+largest)
	}
	return most
}
