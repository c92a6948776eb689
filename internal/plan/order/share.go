package order

// ChunkID names a chunk.
type ChunkID struct{ Source, Shard, Chunk int }

// Share returns the chunks that so many ranks, from the layout's on, use in any epoch. nil means all.
func (o *Order) Share(layout Layout, ranks int) map[ChunkID]bool {
	if ranks >= layout.World || o.mix != nil || (o.config.Redeal && !o.config.NoShuffle) {
		return nil
	}
	s, chunks := o.sources[0], map[ChunkID]bool{}
	stored, global := newLine(s.groups), int64(layout.Batch)*int64(layout.World)
	lanes := make([]bool, o.lanes)
	var positions []int64
	for last := min(layout.Rank+ranks, layout.World); layout.Rank < last; layout.Rank++ {
		for start := int64(0); start < o.Len(); start += global {
			positions = o.share(positions[:0], start, min(start+global, o.Len()), layout)
			for i := range positions {
				positions[i], _ = o.original(positions[i])
			}
			switch {
			case len(positions) == 0:
				s.addChunks(chunks, stored.slice(0, 1)) // what Walker pads with
			case o.config.NoShuffle:
				s.addChunks(chunks, stored.slice(positions[0], positions[len(positions)-1]+1))
			default:
				for _, position := range positions {
					lanes[position%o.lanes] = true
				}
			}
		}
	}
	p := o.Walk(Position{}, layout).beginPass(s, 0)
	for id, used := range lanes {
		if slot := o.slot[id]; used {
			s.addChunks(chunks, p.line.slice(p.bounds[slot], p.bounds[slot+1]))
		}
	}
	return chunks
}

func (s *source) addChunks(chunks map[ChunkID]bool, ranges []sampleRange) {
	for _, group := range ranges {
		shard := &s.shards[group.shard]
		for _, chunk := range s.cut(group, 1) {
			chunks[ChunkID{s.id, int(group.shard), shard.stored(chunk.from) / shard.ChunkSamples}] = true
		}
	}
}
