package catalog

// maxClasses bounds the memory of ClassRuns where every sample has a class of its own.
const maxClasses = 1 << 18

// ClassRuns tells whether neighbouring samples share a class more often than by chance.
type ClassRuns struct {
	counts                   map[uint32]int64
	shards, samples, changes int64
}

// AddShard takes a checksum of each sample's class, in stored order.
func (r *ClassRuns) AddShard(classes []uint32) {
	r.shards++
	if r.counts == nil {
		r.counts = map[uint32]int64{}
	}
	for i, class := range classes {
		r.samples++
		if i > 0 && class != classes[i-1] {
			r.changes++
		}
		if len(r.counts) < maxClasses {
			r.counts[class]++
		}
	}
}

// AreOrdered compares with a shuffled set, in which neighbours differ as often as any two samples do.
func (r *ClassRuns) AreOrdered() bool {
	alike := int64(0)
	for _, samples := range r.counts {
		alike += samples * samples
	}
	expected := r.samples - r.shards - alike/max(1, r.samples)
	return expected > 32 && r.changes < expected/2
}

// Summary gathers from indexes, in any order, what a manifest says of a whole set.
type Summary struct {
	fields  map[string]int64
	classes ClassRuns
}

// Add takes in a shard's whole index file.
func (s *Summary) Add(shard *Shard, index []byte) error {
	if s.fields == nil {
		s.fields = map[string]int64{}
	}
	var classes []uint32
	defer func() { s.classes.AddShard(classes) }()
	return shard.Tables(index, func(_ Chunk, table *Table) error {
		for _, member := range table.Places() {
			field := table.Field(&member)
			s.fields[field]++
			if field == "cls" {
				classes = append(classes, member.CRC)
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
	s.classes.shards = int64(len(m.Shards))
	m.ClassOrdered = m.ClassOrdered || s.classes.AreOrdered()
}
