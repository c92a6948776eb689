package planned

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize/english"

	"github.com/shardctl/shardctl/internal/plan/batching"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
)

// isolatedMark ends the id of a budget's plan in which some lengths are unknown.
const isolatedMark = ", unknown lengths alone"

// unknownLengths is about the samples whose value of a budget's column is missing or negative.
type unknownLengths struct {
	// refusal ends a new run. One that is restored goes on, with a batch for each such sample.
	refusal error
	isFound bool
	// zeroedRound is that of a restored state whose release took them for 0. It must be finished as it was planned.
	zeroedRound *order.Position
}

func (s *Supply) findUnknownLengths() {
	count, example := 0, ""
	s.eachValue(func(source, shard, place int, value float32) {
		if value >= 0 && !math.IsInf(float64(value), 0) {
			return
		}
		if count++; count == 1 {
			example = fmt.Sprintf("number %d of %s", place, s.Datasets[source].Shards[shard].URL())
		}
	})
	if s.unknown = (unknownLengths{isFound: count > 0}); count > 0 && !s.plan.SkipsBad {
		s.unknown.refusal = fmt.Errorf("--batch-budget: %s no %s, or a negative one, such as %s (shardctl columns --from adds values, and --where '%[2]s >= 0' leaves such samples out; "+
			"with --on-error skip each is a batch of its own)", english.Plural(count, "sample has", "samples have"), s.plan.Column, example)
	}
}

func (s *Supply) isolatesUnknown(at supply.Place) bool {
	return s.unknown.isFound && (s.unknown.zeroedRound == nil || *s.unknown.zeroedRound != at.Data)
}

func (s *Supply) ruleAt(at supply.Place) batching.Rule {
	if s.plan.Budget > 0 {
		return batching.Budget{IsolatesUnknown: s.isolatesUnknown(at)}
	}
	return s.planner.Rule
}
