package planned

import (
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/supply"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/store"
)

func TestColumnsThatChangedWhileBeingReadAreRefusedEveryTime(t *testing.T) {
	folder, err := store.Folder(t.TempDir())
	check.NoError(t, err)
	place := dataset.Place{Store: folder}
	shard := &dataset.Shard{Shard: catalog.Shard{Name: "x.tar", Digest: strings.Repeat("ab", 32), Samples: 1}, Place: place, Index: place}
	for file, name := range map[string]string{shard.ColumnsName(): "width", shard.AddedColumnsName(): "cost"} {
		stored := columns.Table{Samples: 1}
		stored.Column(columns.ID{Name: name, Kind: columns.Number}).Set(0, 5, "")
		data, err := stored.Encode(shard.Digest)
		check.NoError(t, err)
		check.NoError(t, place.Put(t.Context(), file, data))
	}
	var writeErr error
	beginAdding := func(length float64) float64 { // between the reading of the column and the check that follows it
		writeErr = place.Put(t.Context(), columns.AddingName, []byte("cost\n"))
		return length
	}
	values := table{
		plan:   &Plan{Column: "cost", Budget: 10, Longest: beginAdding},
		config: &supply.Config{Datasets: []fetch.Dataset{{Dataset: &dataset.Dataset{Indexed: true, Shards: []*dataset.Shard{shard}}}}},
		loaded: make([]map[int]*shardValues, 1),
	}
	for try := range 2 {
		err := values.load(t.Context(), []order.Block{{}})
		check.NoError(t, writeErr)
		check.True(t, err != nil && strings.Contains(err.Error(), "columns are being added"), "try %d gave %v", try, err)
	}
}
