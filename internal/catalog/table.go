package catalog

import (
	"encoding/binary"
	"strings"
)

// MaxNameBytes bounds a member's name.
const MaxNameBytes = 4096

// Table lists the members of one chunk.
type Table struct {
	Restart Restart
	Samples []Sample
}

// Sample is a key and its members, in stored order.
type Sample struct {
	Key     string
	Members []Member
}

// Member is one file of the tar.
type Member struct {
	Field        string // Ending in lower case
	Ending       string // what follows the key and a dot in the file's name
	Offset, Size int64  // of its content, from the start of the chunk's part of the tar stream
	CRC          uint32
}

func (t *Table) appendTo(out []byte) []byte {
	number := func(n int64) { out = binary.AppendUvarint(out, uint64(n)) }
	text := func(s string) { number(int64(len(s))); out = append(out, s...) }

	number(t.Restart.Lead)
	number(int64(t.Restart.Bit))
	number(t.Restart.Drop)
	text(string(t.Restart.Window))

	endings := map[string]int64{}
	previousKey, previousEnd := "", int64(0)
	for _, sample := range t.Samples {
		shared := 0
		for shared < min(len(previousKey), len(sample.Key)) && previousKey[shared] == sample.Key[shared] {
			shared++
		}
		number(int64(shared))
		text(sample.Key[shared:])
		previousKey = sample.Key

		number(int64(len(sample.Members)))
		for _, member := range sample.Members {
			if id, known := endings[member.Ending]; known {
				number(id)
			} else {
				number(int64(len(endings)))
				text(member.Ending)
				endings[member.Ending] = int64(len(endings))
			}
			number(member.Offset - previousEnd)
			number(member.Size)
			out = binary.LittleEndian.AppendUint32(out, member.CRC)
			previousEnd = member.Offset + member.Size
		}
	}
	return out
}

// cursor reads a table. After the first fault it returns zeros, so that callers check once.
type cursor struct {
	rest   []byte
	failed bool
}

func (c *cursor) number(limit int64) int64 {
	n, width := binary.Uvarint(c.rest)
	if c.failed || width <= 0 || limit < 0 || n > uint64(limit) {
		c.failed = true
		return 0
	}
	c.rest = c.rest[width:]
	return int64(n)
}

func (c *cursor) bytes(n int64) []byte {
	if n > int64(len(c.rest)) {
		c.failed = true
		return make([]byte, n)
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

// ParseTable reads the chunk's table, which lists that many samples. The result's Restart points into data.
func (c *Chunk) ParseTable(data []byte, samples int) (*Table, error) {
	if Checksum(0, data) != c.TableCRC {
		return nil, ErrChecksum
	}
	if samples > len(data) {
		return nil, errIndex
	}
	in := cursor{rest: data}
	table := &Table{Samples: make([]Sample, samples)}
	table.Restart.Lead = in.number(c.Size)
	table.Restart.Bit = uint8(in.number(7))
	table.Restart.Drop = in.number(MaxChunkBytes)
	table.Restart.Window = in.bytes(in.number(deflateWindow))

	var (
		endings []Member
		keys    strings.Builder // one allocation serves many keys
		members []Member
		key     string
		end     int64
	)
	for i := 0; i < samples && !in.failed; i++ {
		shared := in.number(int64(len(key)))
		start := keys.Len()
		keys.WriteString(key[:shared])
		keys.Write(in.bytes(in.number(MaxNameBytes - shared)))
		key = keys.String()[start:]

		count := int(in.number(int64(len(in.rest))))
		if len(members) < count {
			members = make([]Member, max(count, min(count*(samples-i), len(in.rest)/7)))
		}
		table.Samples[i] = Sample{Key: key, Members: members[:count:count]}
		for j := 0; j < count && !in.failed; j++ {
			id := in.number(int64(len(endings)))
			if id == int64(len(endings)) {
				ending := string(in.bytes(in.number(MaxNameBytes)))
				endings = append(endings, Member{Field: strings.ToLower(ending), Ending: ending})
			}
			member := endings[id]
			member.Offset = end + in.number(c.TarSize-end)
			member.Size = in.number(c.TarSize - member.Offset)
			member.CRC = binary.LittleEndian.Uint32(in.bytes(4))
			members[j], end = member, member.Offset+member.Size
		}
		members = members[count:]
	}
	if in.failed || len(in.rest) > 0 {
		return nil, errIndex
	}
	return table, nil
}
