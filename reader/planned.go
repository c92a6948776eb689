package reader

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/supply/planned"
)

const maxRowTokens = 1 << 23

// batchPlan returns how batches are planned from a column, or nil if they are not.
func (o *Options) batchPlan(media []output.Output) (*planned.Plan, error) {
	plan, rules := &planned.Plan{SkipsBad: o.SkipBad}, len(o.BatchBudget)+len(o.Pack)
	for _, each := range media {
		bucketer, ok := each.(output.Bucketer)
		if !ok {
			continue
		}
		if sizes, field := bucketer.Bucketed(); plan.Buckets == nil && sizes != nil {
			plan.Buckets, plan.Field = sizes, field
		} else if sizes != nil && !slices.Equal(sizes, plan.Buckets) {
			return nil, errors.New("a batch has one bucket, so its pictures and its videos must give the step bucket the same size")
		}
	}
	for plan.Column, plan.Budget = range o.BatchBudget {
		if !(plan.Budget > 0 && plan.Budget < math.MaxInt32*256) || plan.Column == "" {
			return nil, errors.New("--batch-budget needs a column and a number above 0, such as seconds=300")
		}
		if o.Audio != "" && strings.HasSuffix("."+plan.Column, ".seconds") {
			sound, err := steps.ParseSound(o.Audio)
			if err != nil {
				return nil, err
			}
			plan.Longest = sound.Longest
		}
		if o.Tail != TailKeep {
			return nil, fmt.Errorf("batches have no fixed size with --batch-budget, so it does not go with --tail %s", o.Tail)
		}
	}
	for field, tokens := range o.Pack {
		switch plan.Field, plan.RowTokens = strings.ToLower(field), tokens; {
		case tokens < 1 || tokens > maxRowTokens || field == "":
			return nil, fmt.Errorf("--pack needs a field and from 1 to %d tokens, such as npy=4096", maxRowTokens)
		case len(media) > 0 || len(o.Stages) > 0 || o.Collate != nil || len(o.Decoders) > 0:
			return nil, errors.New("--pack makes the batch's tensors itself, so it does not go with --image, --audio, stages, decoders or a collate function")
		case o.Fields != nil && !slices.Contains(o.Fields, plan.Field):
			return nil, fmt.Errorf("--pack needs the field %s, which --fields leaves out", plan.Field)
		}
	}
	switch {
	case rules == 0 && plan.Buckets == nil:
		return nil, nil
	case rules > 1:
		return nil, errors.New("a batch's rows are decided in one way: give only one --batch-budget or --pack")
	}
	return plan, nil
}
