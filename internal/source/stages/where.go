package stages

import (
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/dataset/where"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/measure"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// whereStage applies --where to a source that has no stored columns, by measuring each sample.
type whereStage struct {
	*source.Intake
	from   source.Source
	filter *where.Filter
}

func (w *whereStage) Each(visit func(*source.Sample) error) error {
	seen, passed := map[columns.ID]columns.Stats{}, 0
	usesClass := slices.ContainsFunc(w.filter.Columns, func(id columns.ID) bool { return strings.HasPrefix(id.Name, dataset.ClassField) })
	err := w.EachLoaded(w.from, measure.Reads, func(s *source.Sample) func() error {
		var b measure.Builder
		for _, f := range s.Fields {
			b.Field(f.Name, f.Size, f.Data)
		}
		b.EndSample(s.Key)
		return func() error {
			for _, id := range w.filter.Columns {
				if reason := b.Unmeasured[id.Name]; reason != "" {
					return setting.Errorf("{where} cannot measure %s: %s", id.Name, reason)
				}
			}
			if i := s.Index(dataset.ClassField); i >= 0 && s.Fields[i].IsClass {
				if usesClass {
					return setting.Errorf("{where} cannot use cls, as {class-column} is numbered afterwards (use the column itself, as json.NAME)")
				}
				w.Classes.Note(s.Fields[i].Data) // so that a subset numbers its classes like the whole
			}
			for _, c := range b.Columns {
				sum := seen[c.ID]
				sum.Merge(c.Stats())
				seen[c.ID] = sum
			}
			if !w.filter.Holds(b.Select(w.filter.Columns), 0) {
				return w.Ctx.Err()
			}
			passed++
			return visit(s)
		}
	})
	if err != nil {
		return err
	}
	all := columns.Merge(slices.Collect(maps.Values(seen)), nil)
	if w.IsSharedOut { // other parts may have the columns, and samples that pass
		return w.filter.CheckValues(all)
	}
	if err := w.filter.CheckColumns(all); err != nil || passed > 0 {
		return err
	}
	return w.filter.Empty(w.Name, all)
}
