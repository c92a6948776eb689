package order

import (
	"cmp"
	"slices"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Block is neighbouring samples of a shard, which one request can fetch.
type Block struct {
	Source, Shard, Lane int
	Pass                int64   // how often its source has been gone through before
	Samples             []int32 // places within the shard, in ascending order
	ChunkSamples        int32
}

// Stream is a coarser order of one source, pass after pass, for batches that are planned from columns. It gives whole
// blocks, and leaves the shuffling of samples to its caller. A place in it is the number of samples drawn before.
//
// The shards are dealt into sections, once for a run, and a pass takes one section after another. So only one section's
// columns are needed at a time. Within a section, the lanes take turns.
type Stream struct {
	order    *Order
	source   *source
	sections []*source
}

// Section is one of a pass's sections, and where it lies in the stream.
type Section struct {
	Number     int
	Start, End int64
}

// Stream returns a source's stream, whose sections have about so many samples or up to twice that.
func (o *Order) Stream(id int, sectionSamples int64) *Stream {
	whole := o.sources[id]
	count, shards := max(1, whole.samples/sectionSamples), Numbers[int](len(whole.shards))
	if !o.config.NoShuffle {
		Spread(shards, 0)
	}
	sectionOf, before := make([]int64, len(shards)), int64(0)
	for _, shard := range shards {
		sectionOf[shard], before = before*count/whole.samples, before+int64(whole.shards[shard].count())
	}
	sections := make([]*source, count)
	for _, group := range whole.groups {
		section := &sections[sectionOf[group.shard]]
		if *section == nil {
			*section = &source{id: id, shards: whole.shards}
		}
		(*section).groups, (*section).samples = append((*section).groups, group), (*section).samples+group.len()
	}
	return &Stream{o, whole, slices.DeleteFunc(sections, func(s *source) bool { return s == nil })}
}

// Spread reorders things so that any run of them is an even sample of their former order, as a shuffle gives only on average.
func Spread[T any](things []T, offset uint64) {
	const goldenRatio = 0x9e3779b97f4a7c15 // of 2^64
	places, before := Numbers[uint64](len(things)), slices.Clone(things)
	slices.SortFunc(places, func(a, b uint64) int { return cmp.Compare(a*goldenRatio+offset, b*goldenRatio+offset) })
	for i, place := range places {
		things[i] = before[place]
	}
}

// Len is the number of samples in a pass.
func (s *Stream) Len() int64 { return s.source.samples }

// Sections is their number in a pass.
func (s *Stream) Sections() int { return len(s.sections) }

// SectionAt returns the section that a place lies in.
func (s *Stream) SectionAt(drawn int64) Section {
	pass, numbers := drawn/s.Len(), Numbers[int](len(s.sections))
	if pass > 0 && !s.order.config.NoShuffle {
		seeded.Shuffle(seeded.New(s.order.config.Seed, forSections, uint64(s.source.id), uint64(pass)), numbers)
	}
	found := Section{End: pass * s.Len()}
	for i := 0; found.End <= drawn; i++ {
		found = Section{numbers[i], found.End, found.End + s.sections[numbers[i]].samples}
	}
	return found
}

// Stored returns a section's blocks in stored order.
func (s *Stream) Stored(section Section) (blocks []Block) {
	for i, group := range s.sections[section.Number].groups {
		blocks = s.source.appendBlocks(blocks, group, i%s.Lanes(), section.Start/s.Len())
	}
	return blocks
}

// Lanes is the number of lanes, which is 1 in stored order.
func (s *Stream) Lanes() int {
	if s.order.config.NoShuffle {
		return 1
	}
	return int(s.order.lanes)
}

// Blocks returns those between two places. Before wholeUntil, which ends a pass, all the source is one section.
func (s *Stream) Blocks(from, to, wholeUntil int64) (blocks []Block) {
	for from < to {
		pass := from / s.Len()
		section, start := s.source, pass*s.Len()
		if from >= wholeUntil {
			found := s.SectionAt(from)
			section, start = s.sections[found.Number], found.Start
		}
		end := min(to, start+section.samples)
		blocks, from = s.appendTurns(blocks, section, pass, from-start, end-start), end
	}
	return blocks
}

// appendTurns appends what the lanes give between two of a section's samples.
func (s *Stream) appendTurns(blocks []Block, section *source, pass, from, to int64) []Block {
	config, lanes := s.order.config, int64(s.Lanes())
	var dealt *line
	switch {
	case config.NoShuffle:
		dealt = newLine(section.groups)
	case config.Redeal:
		dealt = section.deal(config.Seed, pass)
	default:
		dealt = section.deal(config.Seed, 0)
	}
	laneStart := func(lane int64) int64 { return lane*(section.samples/lanes) + min(lane, section.samples%lanes) }
	for lane := range lanes {
		groups := dealt.slice(laneStart(lane), laneStart(lane+1))
		if !config.NoShuffle {
			seeded.Shuffle(seeded.New(config.Seed, forGroups, uint64(section.id), uint64(pass), uint64(lane)), groups)
		}
		given := func(n int64) int64 { return (n + lanes - 1 - lane) / lanes }
		for _, group := range newLine(groups).slice(given(from), given(to)) {
			blocks = section.appendBlocks(blocks, group, int(lane), pass)
		}
	}
	return blocks
}

func (s *source) appendBlocks(blocks []Block, group sampleRange, lane int, pass int64) []Block {
	shard := &s.shards[group.shard]
	for _, block := range s.cut(group, shard.blockChunks()) {
		samples := make([]int32, block.len())
		for i := range samples {
			samples[i] = int32(shard.stored(block.from + int32(i)))
		}
		blocks = append(blocks, Block{s.id, int(group.shard), lane, pass, samples, int32(shard.ChunkSamples)})
	}
	return blocks
}

// BlockSamples is the mean number of samples that take part in a block.
func (s *Stream) BlockSamples() int { return int(s.source.samples/s.source.blocks) + 1 }
