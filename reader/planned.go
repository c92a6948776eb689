package reader

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/shardctl/shardctl/internal/output"
	"github.com/shardctl/shardctl/internal/steps"
	"github.com/shardctl/shardctl/internal/supply/planned"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

const maxRowTokens = 1 << 23

// batchPlan returns how batches are planned from a column, or nil if they are not.
func (o *Options) batchPlan(media []output.Output) (*planned.Plan, error) {
	plan, rules := &planned.Plan{SkipsBad: o.SkipBad, BatchBy: o.BatchBy}, len(o.BatchBudget)+min(1, len(o.Pack))
	for _, each := range media {
		bucketer, ok := each.(output.Bucketer)
		if !ok || bucketer.Bucketed() == nil {
			continue
		}
		var sizes [][2]int
		bucketed := bucketer.Bucketed()
		for _, shape := range bucketed.Buckets() {
			sizes = append(sizes, [2]int{shape.Width, shape.Height})
		}
		if plan.Buckets == nil && sizes != nil {
			plan.Buckets, plan.Picture, plan.KeepsToNearest = sizes, bucketed.Field, bucketed.ListsBuckets()
		} else if sizes != nil && !slices.Equal(sizes, plan.Buckets) {
			return nil, errors.New("a batch has one bucket, so its pictures and its videos must give the step bucket the same size")
		}
	}
	for plan.Column, plan.Budget = range o.BatchBudget {
		if !(plan.Budget > 0 && plan.Budget < math.MaxInt32*256) || plan.Column == "" {
			return nil, setting.Errorf("{batch-budget} needs a column and a number above 0, such as seconds=300")
		}
		if o.Audio != "" && strings.HasSuffix("."+plan.Column, ".seconds") {
			sound, err := steps.ParseSound(o.Audio)
			if err != nil {
				return nil, err
			}
			plan.Longest = sound.Longest
		}
		if o.Tail != TailKeep {
			return nil, setting.Errorf("batches have no fixed size with {batch-budget}, so it does not go with {tail %s}", o.Tail)
		}
	}
	if err := cmp.Or(o.planPacking(plan), o.planBalance(plan)); err != nil {
		return nil, err
	}
	switch {
	case rules == 0 && plan.Buckets == nil && o.BatchBy+o.Balance == "":
		return nil, nil
	case rules > 1:
		return nil, setting.Errorf("a batch's rows are decided in one way: give one {batch-budget}, or {pack}")
	}
	return plan, nil
}

func (o *Options) planPacking(plan *planned.Plan) error {
	plan.Field, plan.RowTokens = o.PackFirst, o.Pack[o.PackFirst]
	plan.Truncates, plan.RefusesLong = o.TooLong == TooLongTruncate, o.TooLong == "" && len(o.Pack) > 1
	_, hasFirst := o.Pack[o.PackFirst]
	switch {
	case !slices.Contains([]TooLong{"", TooLongSplit, TooLongTruncate, TooLongDrop}, o.TooLong):
		return setting.Errorf("{too-long} is %q, and must be split, truncate or drop", o.TooLong)
	case o.TooLong != "" && len(o.Pack) == 0:
		return setting.Errorf("{too-long} is about the rows of {pack}, so add that")
	case o.PackFirst != "" && !hasFirst:
		return setting.Errorf("the first packed field, %s, is not among those of {pack}", o.PackFirst)
	case hasFirst && o.Fields != nil && !slices.Contains(o.Fields, o.PackFirst):
		return setting.Errorf("{pack} needs the field %s, which {fields} leaves out", o.PackFirst)
	}
	for field, tokens := range o.Pack {
		if tokens < 1 || tokens > maxRowTokens || field == "" {
			return setting.Errorf("{pack} needs a field and from 1 to %d tokens, such as npy=4096", maxRowTokens)
		}
		if tokens != plan.RowTokens {
			return setting.Errorf("the fields of {pack} lie side by side, so their rows cannot have both %d and %d tokens", plan.RowTokens, tokens)
		}
	}
	return nil
}

func (o *Options) planBalance(plan *planned.Plan) (err error) {
	column, power, hasPower := strings.Cut(o.Balance, ":power=")
	plan.Balance, plan.Power = column, 1
	if hasPower {
		plan.Power, err = strconv.ParseFloat(power, 64)
	}
	switch {
	case o.Balance == "":
	case err != nil || column == "" || !(plan.Power >= 0 && plan.Power <= 1):
		return setting.Errorf("{balance} needs a column, and may have a power from 0 to 1, such as cls:power=0.5")
	case len(o.Weights) > 1:
		return setting.Errorf("{weights} and {balance} both set the shares of the samples, so give one of them")
	}
	return nil
}
