package indexing

import (
	"context"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

func nameClasses(d *dataset.Dataset, sets []*set, classes []string) error {
	if classes == nil {
		return nil
	}
	if d.HasTables() {
		return setting.Errorf("{classes-from} is for tars, and a table names its own classes")
	}
	for _, s := range sets {
		if len(s.classes) > 0 && !slices.Equal(s.classes, classes) {
			return setting.Errorf("{classes-from}: %s has other names for its classes already (name only the shards that have none; to replace the names, delete %s first)",
				s.place.URL(""), s.index.URL(catalog.ManifestName(s.name)))
		}
		s.classes = classes
	}
	return nil
}

// checkClassesHaveNames refuses a number past the names, which would be another dataset's class in a::b.
func checkClassesHaveNames(ctx context.Context, shard *dataset.Shard, names int) error {
	measured, err := columns.Open(ctx, shard, shard.ColumnsName())
	for _, column := range measured.Stats() {
		if column.Name == dataset.ClassField && column.Max >= float64(names) {
			return setting.Errorf("%s has the class %v, and {classes-from} names only 0 to %d", shard.URL(), column.Max, names-1)
		}
	}
	return err
}
