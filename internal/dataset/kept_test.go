package dataset

import (
	"os"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestKeptVersionsKeepTheirFormat(t *testing.T) {
	stores, entry := &Stores{}, catalog.Shard{Name: "train-0.tar", Digest: strings.Repeat("ab", 32)}
	shards, err := stores.Folder(t.Context(), "hf://datasets/a/b@v1/data")
	check.NoError(t, err)
	kept, err := stores.Folder(t.Context(), t.TempDir())
	check.NoError(t, err)
	versions := ReadVersions(t.Context(), shards, kept, "train")
	versions.Add(entry, `"etag"`)
	check.NoError(t, versions.Write(t.Context(), kept, "train"))
	data, err := os.ReadFile(kept.URL("versions/train.json"))
	check.NoError(t, err)
	check.Golden(t, "v1/kept-versions.json", data)

	versions = ReadVersions(t.Context(), shards, kept, "train")
	other := catalog.Shard{Name: entry.Name, Digest: strings.Repeat("cd", 32)}
	check.Equal(t, []bool{versions.Has(entry, `"etag"`), versions.Has(entry, "newer"), versions.Has(other, `"etag"`)}, []bool{true, false, false})
}
