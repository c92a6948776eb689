package catalog

import (
	"iter"
	"strings"
)

// MaxNameBytes bounds a member's name.
const MaxNameBytes = 4096

// Table lists the members of one chunk. It holds no pointer for a sample, since a reader keeps the tables of a whole
// shuffle window, and the collector would follow each in every cycle. It must not be copied.
type Table struct {
	Restart Restart

	keys    strings.Builder
	rows    []row // where each sample ends
	places  []Place
	endings []memberEnding
	numbers map[string]uint32 // of the endings that Add has seen
}

type row struct{ keyEnd, placesEnd int }

type memberEnding struct{ field, text string }

// Place is a member as a Table holds it.
type Place struct {
	Offset, Size int64 // of its content, from the start of the chunk's part of the tar stream
	CRC          uint32
	ending       uint32
}

// In returns the member's content, given the bytes that its offset points into.
func (p *Place) In(data []byte) []byte { return data[p.Offset:][:p.Size:p.Size] }

// Sample is a key and its members, in stored order.
type Sample struct {
	Key     string
	Members []Member
}

// Member is one file of the tar.
type Member struct {
	Field        string // Ending in lower case
	Ending       string // what follows the key and a dot in the file's name
	Offset, Size int64  // as in Place
	CRC          uint32
}

// Len is the number of samples.
func (t *Table) Len() int { return len(t.rows) }

// Bytes is about the memory that the table takes.
func (t *Table) Bytes() int {
	const rowBytes, placeBytes, endingBytes = 16, 24, 48
	return t.keys.Cap() + rowBytes*cap(t.rows) + placeBytes*cap(t.places) + endingBytes*cap(t.endings)
}

// At returns the nth sample's key, and its members in the table's own memory.
func (t *Table) At(n int) (key string, places []Place) {
	var before row
	if n > 0 {
		before = t.rows[n-1]
	}
	return t.keys.String()[before.keyEnd:t.rows[n].keyEnd], t.places[before.placesEnd:t.rows[n].placesEnd]
}

// Places returns the members of all samples, in the table's own memory.
func (t *Table) Places() []Place { return t.places }

// Field names one of the table's members.
func (t *Table) Field(p *Place) string { return t.endings[p.ending].field }

// Sample returns a copy of the nth sample.
func (t *Table) Sample(n int) Sample {
	key, places := t.At(n)
	sample := Sample{key, make([]Member, len(places))}
	for i, p := range places {
		sample.Members[i] = Member{t.endings[p.ending].field, t.endings[p.ending].text, p.Offset, p.Size, p.CRC}
	}
	return sample
}

// Samples yields a copy of each sample.
func (t *Table) Samples() iter.Seq2[int, Sample] {
	return func(yield func(int, Sample) bool) {
		for n := range t.Len() {
			if !yield(n, t.Sample(n)) {
				return
			}
		}
	}
}

// Add appends a copy of a sample.
func (t *Table) Add(sample Sample) {
	t.keys.WriteString(sample.Key)
	for _, m := range sample.Members {
		t.places = append(t.places, Place{m.Offset, m.Size, m.CRC, t.numberOf(memberEnding{m.Field, m.Ending})})
	}
	t.rows = append(t.rows, row{t.keys.Len(), len(t.places)})
}

// numberOf numbers endings as they first occur, which is how the index does.
func (t *Table) numberOf(e memberEnding) uint32 {
	number, known := t.numbers[e.text]
	if !known {
		if t.numbers == nil {
			t.numbers = map[string]uint32{}
		}
		number, t.endings = uint32(len(t.endings)), append(t.endings, e)
		t.numbers[e.text] = number
	}
	return number
}

// Keep drops the members that are not wanted. Such a table is for reading, and cannot go into an index.
func (t *Table) Keep(isWanted func(sample int, field string) bool) {
	kept, next := t.places[:0], 0
	for n := range t.rows {
		for ; next < t.rows[n].placesEnd; next++ {
			if isWanted(n, t.Field(&t.places[next])) {
				kept = append(kept, t.places[next])
			}
		}
		t.rows[n].placesEnd = len(kept)
	}
	t.places = kept
}
