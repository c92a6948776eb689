package kinds

import (
	"os"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/source"
)

var (
	tableEndings   = []string{"jsonl", "ndjson", "parquet", "json", "csv", "tsv"}
	archiveEndings = []string{"zip", "tar", "tgz", "tzst", "tbz2", "txz", "npy"}
)

func isTable(name string) bool { return slices.Contains(tableEndings, table.Ending(name)) }

func isDestination(in *source.Intake, place dataset.Place) bool {
	if place.IsRemote() || in.Destination.IsRemote() {
		return place == in.Destination
	}
	from, _ := os.Stat(place.URL(""))
	destination, _ := os.Stat(in.Destination.URL(""))
	return os.SameFile(from, destination)
}

// relative is a location's path under a folder, or "" if it lies elsewhere.
func relative(in *source.Intake, folder dataset.Place, location string) string {
	place, name, err := in.Stores.File(in.Ctx, location)
	if err != nil {
		return ""
	}
	return pathUnder(folder, place.URL(name))
}

func pathUnder(folder dataset.Place, url string) string {
	if rest, isUnder := strings.CutPrefix(url, strings.TrimSuffix(folder.URL(""), "/")+"/"); isUnder {
		return rest
	}
	return ""
}
