package stages

import (
	"slices"

	"github.com/shardctl/shardctl/internal/source"
)

// segmentStage makes a sample of each segment, with its recording's files still whole. Those of one recording come together.
type segmentStage struct {
	*source.Intake
	from source.Source
}

func (s segmentStage) Each(visit func(*source.Sample) error) error {
	return s.from.Each(func(recording *source.Sample) error {
		if recording.Segments == nil && !s.NeedsSegments {
			return visit(recording)
		}
		for _, own := range recording.Segments {
			segment := source.Sample{Key: own.Key, Fields: slices.Clone(recording.Fields), AddedRow: recording.AddedRow, Span: own.Span}
			for _, field := range own.Fields {
				if err := segment.Add(field, "{labels}"); err != nil {
					return err
				}
			}
			if err := visit(&segment); err != nil {
				return err
			}
		}
		return nil
	})
}
