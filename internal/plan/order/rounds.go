package order

import (
	"slices"

	"github.com/shardctl/shardctl/internal/sys/seeded"
)

// Block is neighbouring samples of a shard, which one request can fetch.
type Block struct {
	Source, Shard int
	Pass          int64   // how often its source has been gone through before
	Samples       []int32 // places within the shard, in ascending order
}

// Rounds is a coarser order of the same data, for batches that are planned from columns. Lanes hold the same blocks as
// in a Walker's order, but give them whole and leave the shuffling of samples to the caller. It is for one goroutine.
type Rounds struct {
	order  *Order
	passes []laneLines // the latest of each source
}

type laneLines struct {
	pass  int64
	lanes []*line
}

// Rounds returns the coarser order.
func (o *Order) Rounds() *Rounds { return &Rounds{order: o, passes: make([]laneLines, len(o.sources))} }

// Lanes is the number of lanes, which is 1 in stored order.
func (r *Rounds) Lanes() int {
	if r.order.config.NoShuffle {
		return 1
	}
	return int(r.order.lanes)
}

// laneStart is where a lane begins on the line of a source's samples.
func (r *Rounds) laneStart(s *source, lane int) int64 {
	lanes := int64(r.Lanes())
	return int64(lane)*(s.samples/lanes) + min(int64(lane), s.samples%lanes)
}

func (r *Rounds) dealt(s *source, pass int64) *line {
	switch config := r.order.config; {
	case config.NoShuffle:
		return newLine(s.groups)
	case config.Redeal:
		return s.deal(config.Seed, pass)
	default:
		return s.deal(config.Seed, 0)
	}
}

func (r *Rounds) lanesOf(s *source, pass int64) []*line {
	if known := r.passes[s.id]; known.lanes != nil && known.pass == pass {
		return known.lanes
	}
	dealt, lanes := r.dealt(s, pass), make([]*line, r.Lanes())
	for lane := range lanes {
		groups := dealt.slice(r.laneStart(s, lane), r.laneStart(s, lane+1))
		if !r.order.config.NoShuffle {
			seeded.Shuffle(seeded.New(r.order.config.Seed, forGroups, uint64(s.id), uint64(pass), uint64(lane)), groups)
		}
		lanes[lane] = newLine(groups)
	}
	r.passes[s.id] = laneLines{pass, lanes}
	return lanes
}

// Len is the number of samples, without repeats, in the pass of a position. It grows where datasets are added to a mix.
func (r *Rounds) Len(at Position) int64 {
	for _, earlier := range r.eras() {
		if at.IsBefore(earlier.until) {
			return earlier.length
		}
	}
	return r.order.length
}

func (r *Rounds) eras() []era {
	if r.order.remix == nil {
		return nil
	}
	return r.order.remix.eras
}

// Drawn is the number of samples that a source has given before a position. Mixed sources run on across epochs, and
// across changes of their weights.
func (r *Rounds) Drawn(source int, at Position) (drawn int64) {
	current, from := r.order, Position{}
	for _, earlier := range r.eras() {
		if at.IsBefore(earlier.until) {
			current = earlier.Order
			break
		}
		drawn, from = drawn+earlier.drawn(source, earlier.until)-earlier.drawn(source, from), earlier.until
	}
	return drawn + current.drawn(source, at) - current.drawn(source, from)
}

// drawn is Drawn for a run that has had only this order's weights.
func (o *Order) drawn(source int, at Position) int64 {
	if source >= len(o.sources) {
		return 0
	}
	position := at.Epoch*o.length + at.Offset
	if o.mix == nil {
		return position
	}
	share := int64(o.mix.before[source][mixPeriod])
	return position/mixPeriod*share + position%mixPeriod*share/mixPeriod
}

// Blocks returns each lane's blocks between two offsets of an epoch.
func (r *Rounds) Blocks(epoch, from, to int64) [][]Block {
	blocks := make([][]Block, r.Lanes())
	for _, s := range r.order.sources {
		end := r.Drawn(s.id, Position{epoch, to})
		for first := r.Drawn(s.id, Position{epoch, from}); first < end; {
			pass := first / s.samples
			last := min(end, (pass+1)*s.samples)
			for lane, line := range r.lanesOf(s, pass) {
				// The lanes take turns, so this one has given so many of a pass's first n samples.
				given := func(n int64) int64 { return (n - pass*s.samples + int64(len(blocks)-1-lane)) / int64(len(blocks)) }
				for _, group := range line.slice(given(first), given(last)) {
					blocks[lane] = s.appendBlocks(blocks[lane], group, pass)
				}
			}
			first = last
		}
	}
	return blocks
}

func (s *source) appendBlocks(blocks []Block, group sampleRange, pass int64) []Block {
	shard := &s.shards[group.shard]
	for _, block := range s.cut(group, shard.blockChunks()) {
		samples := make([]int32, block.len())
		for i := range samples {
			samples[i] = int32(shard.stored(block.from + int32(i)))
		}
		blocks = append(blocks, Block{s.id, int(group.shard), pass, samples})
	}
	return blocks
}

// Share returns the chunks that some lanes use in any epoch. nil means all.
func (r *Rounds) Share(fromLane, toLane int) map[ChunkID]bool {
	if toLane-fromLane >= r.Lanes() || r.order.config.Redeal {
		return nil
	}
	chunks := map[ChunkID]bool{}
	for _, s := range r.order.sources {
		// The first sample is what a rank without any pads with.
		first := sampleRange{s.groups[0].shard, s.groups[0].from, s.groups[0].from + 1}
		s.addChunks(chunks, slices.Concat(r.dealt(s, 0).slice(r.laneStart(s, fromLane), r.laneStart(s, toLane)), []sampleRange{first}))
	}
	return chunks
}
