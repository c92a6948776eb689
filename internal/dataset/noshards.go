package dataset

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

// ErrNoShards means that a folder has none directly in it.
var ErrNoShards = errors.New("no shards")

// explainNoShards says what a folder holds instead, and which command to try next.
func explainNoShards(ctx context.Context, place Place, files map[string]store.Object) error {
	const maxFolders, maxFiles = 8, 100 // to look at
	folders, err := place.subfolders(ctx, maxFolders)
	if err != nil {
		return fmt.Errorf("%s: %w", place.URL(""), err)
	}
	var datasets []string
	for _, folder := range folders {
		inside, _, _ := place.Files(ctx, folder, maxFiles) // one that cannot be listed is no suggestion
		if slices.ContainsFunc(slices.Collect(maps.Keys(inside)), catalog.IsShardName) {
			datasets = append(datasets, folder)
		}
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(files)), isHidden)
	var instead string
	switch {
	case len(datasets) > 0:
		instead = fmt.Sprintf("are directly in it; it holds datasets, such as %s (name one, as in %s, or several joined by ::)", examples(datasets), place.URL(datasets[0]))
	case len(folders) > 0:
		instead = fmt.Sprintf("are in it; it holds folders, such as %s (shardctl pack SRC DEST makes shards of their files; add --classes if each folder is a class)", examples(folders))
	case len(others) > 0:
		instead = fmt.Sprintf("(.tar, .tar.gz, .tgz, .tar.zst, .parquet, .jsonl) are in it; it holds other files, such as %s (shardctl pack SRC DEST makes shards of them)", examples(others))
	default:
		instead = "found: the folder is missing or empty"
	}
	return fmt.Errorf("%s: %w %s", place.URL(""), ErrNoShards, instead)
}

func examples(names []string) string { return strings.Join(names[:min(len(names), 3)], ", ") }
