package stages

import (
	"fmt"

	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/labels"
	"github.com/shardctl/shardctl/internal/source/measure"
)

type recordingStage struct {
	*source.Intake
	from source.Source
}

// WholeRecordings refuses a sample whose label is about only the start of its sound.
func WholeRecordings(in *source.Intake, from source.Source) source.Source {
	return &recordingStage{in, from}
}

func (r *recordingStage) Each(visit func(*source.Sample) error) error {
	const slackSeconds = 0.5 // manifests round their durations
	return r.EachLoaded(r.from, sound.IsField, func(s *source.Sample) func() error {
		var b measure.Builder
		for _, f := range s.Fields {
			if s.StatedSeconds > 0 && sound.IsField(f.Name) {
				b.Field(f.Name, f.Size, f.Data)
			}
		}
		if b.Columns != nil {
			b.EndSample(s.Key)
		}
		seconds := b.Column(columns.ID{Name: "seconds", Kind: columns.Number}).Stats().Max
		return func() error {
			if seconds > s.StatedSeconds+slackSeconds {
				return fmt.Errorf("the row of %q has an offset of 0 and is about the first %g of its %.1f seconds, and %s", s.Key, s.StatedSeconds, seconds, labels.CutFirst)
			}
			return visit(s)
		}
	})
}
