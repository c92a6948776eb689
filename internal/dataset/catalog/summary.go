package catalog

// maxClasses bounds the memory of a Summary where every sample has a class of its own.
const maxClasses = 1 << 18

// Summary gathers from indexes, in any order, what a manifest says of a whole set.
type Summary struct {
	fields           map[string]int64
	classes          map[uint32]int64 // by the checksum of the field cls
	samples, changes int64
}

// Add takes in a shard's whole index file.
func (s *Summary) Add(shard *Shard, index []byte) error {
	if s.fields == nil {
		s.fields, s.classes = map[string]int64{}, map[uint32]int64{}
	}
	first, previous := true, uint32(0)
	return shard.Tables(index, func(_ Chunk, table *Table) error {
		for _, member := range table.Places() {
			field := table.Field(&member)
			if s.fields[field]++; field != "cls" {
				continue
			}
			if s.samples++; !first && member.CRC != previous {
				s.changes++
			}
			if first, previous = false, member.CRC; len(s.classes) < maxClasses {
				s.classes[member.CRC]++
			}
		}
		return nil
	})
}

// AddTo adds the summary to a manifest's.
func (s *Summary) AddTo(m *Manifest) {
	if m.Fields == nil {
		m.Fields = map[string]int64{}
	}
	for field, samples := range s.fields {
		m.Fields[field] += samples
	}
	// In a shuffled set, neighbours differ in class as often as any two samples do.
	alike := int64(0)
	for _, samples := range s.classes {
		alike += samples * samples
	}
	expected := s.samples - int64(len(m.Shards)) - alike/max(1, s.samples)
	m.ClassOrdered = m.ClassOrdered || (expected > 32 && s.changes < expected/2)
}
