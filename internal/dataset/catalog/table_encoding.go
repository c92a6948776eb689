package catalog

import (
	"encoding/binary"
	"strings"
)

func (t *Table) appendTo(out []byte) []byte {
	number := func(n int64) { out = binary.AppendUvarint(out, uint64(n)) }
	text := func(s string) { number(int64(len(s))); out = append(out, s...) }

	number(t.Restart.Lead)
	number(int64(t.Restart.Bit))
	number(t.Restart.Drop)
	text(string(t.Restart.Window))

	previousKey, previousEnd, named := "", int64(0), uint32(0)
	for n := range t.rows {
		key, places := t.At(n)
		shared := 0
		for shared < min(len(previousKey), len(key)) && previousKey[shared] == key[shared] {
			shared++
		}
		number(int64(shared))
		text(key[shared:])
		previousKey = key

		number(int64(len(places)))
		for _, p := range places {
			number(int64(p.ending))
			if p.ending == named {
				text(t.endings[named].text)
				named++
			}
			number(p.Offset - previousEnd)
			number(p.Size)
			out = binary.LittleEndian.AppendUint32(out, p.CRC)
			previousEnd = p.Offset + p.Size
		}
	}
	return out
}

// cursor reads a table. After the first fault it returns zeros, so that callers check once.
type cursor struct {
	data   []byte
	at     int // an offset, since moving a slice would pass the collector's barrier
	failed bool
}

func (c *cursor) left() int { return len(c.data) - c.at }

func (c *cursor) number(limit int64) int64 {
	n, width := binary.Uvarint(c.data[c.at:])
	if c.failed || width <= 0 || limit < 0 || n > uint64(limit) {
		c.failed = true
		return 0
	}
	c.at += width
	return int64(n)
}

func (c *cursor) bytes(n int64) []byte {
	if n > int64(c.left()) {
		c.failed = true
		return make([]byte, n)
	}
	c.at += int(n)
	return c.data[c.at-int(n) : c.at]
}

// ParseTable reads the chunk's table, which lists that many samples. The result's Restart points into data.
func (c *Chunk) ParseTable(data []byte, samples int) (*Table, error) {
	const leastMemberBytes = 7
	if Checksum(0, data) != c.TableCRC {
		return nil, ErrChecksum
	}
	if samples > len(data) {
		return nil, errIndex
	}
	in := cursor{data: data}
	t := &Table{rows: make([]row, samples)}
	t.Restart.Lead = in.number(c.Size)
	t.Restart.Bit = uint8(in.number(7))
	t.Restart.Drop = in.number(MaxChunkBytes)
	t.Restart.Window = in.bytes(in.number(deflateWindow))

	key, end := make([]byte, 0, 128), int64(0)
	for n := 0; n < samples && !in.failed; n++ {
		shared := in.number(int64(len(key)))
		key = append(key[:shared], in.bytes(in.number(MaxNameBytes-shared))...)
		count := int(in.number(int64(in.left())))
		if n == 0 { // the others are likely to be like it
			t.keys.Grow(min(len(key)*samples, 16*len(data)))
			t.places = make([]Place, 0, min(count*samples, in.left()/leastMemberBytes))
		}
		t.keys.Write(key)
		for i := 0; i < count && !in.failed; i++ {
			number := in.number(int64(len(t.endings)))
			if number == int64(len(t.endings)) {
				text := string(in.bytes(in.number(MaxNameBytes)))
				t.endings = append(t.endings, memberEnding{strings.ToLower(text), text})
			}
			offset := end + in.number(c.TarSize-end)
			end = offset + in.number(c.TarSize-offset)
			t.places = append(t.places, Place{offset, end - offset, binary.LittleEndian.Uint32(in.bytes(4)), uint32(number)})
		}
		t.rows[n] = row{t.keys.Len(), len(t.places)}
	}
	if in.failed || in.left() > 0 {
		return nil, errIndex
	}
	return t, nil
}
