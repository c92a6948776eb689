package columns_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/store"
)

func TestMain(m *testing.M) { check.Main(m) }

var digest = strings.Repeat("ab", 32)

// stored returns a dataset of one shard, whose columns are the file.
func stored(t *testing.T, file []byte, samples int) *dataset.Dataset {
	shard := &dataset.Shard{Shard: catalog.Shard{Name: "x.tar", Digest: digest, Samples: int64(samples)}}
	folder, err := store.Folder(fixture.Files{shard.ColumnsName(): file}.Write(t))
	check.NoError(t, err)
	shard.Place, shard.Index = dataset.Place{Store: folder}, dataset.Place{Store: folder}
	return &dataset.Dataset{Indexed: true, Shards: []*dataset.Shard{shard}}
}

func dump(t *testing.T, d *dataset.Dataset) (text string, err error) {
	err = columns.Each(t.Context(), d, func(_ int, shard *columns.Shard) error {
		for _, stats := range shard.Measured.Stats() {
			c, _, err := shard.Read(stats.ID)
			if err != nil {
				return err
			}
			text += fmt.Sprintf("%v %v %q\n", c.ID, c.Numbers, c.Texts)
		}
		return nil
	})
	return text, err
}

const small = `{json.ok flag} [1 0 NaN] []
{json.score number} [0.25 NaN -3] []
{json.score text} [NaN 0 NaN] ["" "n/a" ""]
{key text} [0 0 0] ["a" "é" "c"]
{width number} [NaN 640 NaN] []
`

func smallFile(t *testing.T) []byte {
	table := columns.Table{Samples: 3}
	set := func(name string, kind columns.Kind, place int, number float64, text string) *columns.Column {
		c := table.Column(columns.ID{Name: name, Kind: kind})
		c.Set(place, number, text)
		return c
	}
	for place, key := range []string{"a", "é", "c"} {
		set("key", columns.Text, place, 0, key)
	}
	set("width", columns.Number, 1, 640, "").IsWhole = true
	set("json.score", columns.Text, 1, 0, "n/a")
	set("json.score", columns.Number, 0, 0.25, "")
	set("json.score", columns.Number, 2, -3, "")
	set("json.ok", columns.Flag, 0, 1, "")
	set("json.ok", columns.Flag, 1, 0, "")
	file, err := table.Encode(digest)
	check.NoError(t, err)
	return file
}

// A newer library may write other bytes, so the golden file is read, and not compared.
func TestStoredColumnsStayReadable(t *testing.T) {
	if os.Getenv("SHARDCTL_NEW_GOLDEN") != "" {
		check.Golden(t, "columns-v1.parquet", smallFile(t))
	}
	golden, err := os.ReadFile(check.Root(filepath.Join("testdata", "columns-v1.parquet")))
	check.NoError(t, err)
	for _, file := range [][]byte{golden, smallFile(t)} {
		got, err := dump(t, stored(t, file, 3))
		check.NoError(t, err)
		check.Equal(t, got, small)
	}
}

func TestDamageNeverGivesOtherValues(t *testing.T) {
	file := smallFile(t)
	d, refused := stored(t, file, 3), 0
	path := d.Shards[0].Index.URL(d.Shards[0].ColumnsName())
	for at := 0; at < len(file); at += 3 {
		damaged := bytes.Clone(file)
		damaged[at] ^= 1 << (at % 8)
		check.NoError(t, os.WriteFile(path, damaged, 0o666))
		got, err := dump(t, d)
		if err != nil {
			refused++
		}
		check.True(t, err != nil || got == small, "a flip in byte %d gives\n%s", at, got)
	}
	check.True(t, refused > len(file)/12, "only %d flips were refused", refused)
	_, err := dump(t, stored(t, file, 4))
	check.ErrorContains(t, err, "not those of x.tar", "shardctl columns")
}

func TestNumbersOfALargeFileAndTheirHash(t *testing.T) {
	const samples = 150_000 // several pages, and more than one request
	table, rng := columns.Table{Samples: samples}, rand.New(rand.NewPCG(1, 2))
	c := table.Column(columns.ID{Name: "seconds", Kind: columns.Number})
	for place := 1; place < samples; place++ {
		c.Set(place, rng.Float64(), "")
	}
	var hashes []string
	for range 2 {
		c.Numbers[77]++
		file, err := table.Encode(digest)
		check.NoError(t, err)
		d := stored(t, file, samples)
		var got []float64
		hash, err := columns.Numbers(t.Context(), d, "seconds", func(_ int, values []float64) { got = values })
		check.NoError(t, err)
		check.True(t, math.IsNaN(got[0]) && len(file) > 1<<20, "the first is %v, in %d bytes", got[0], len(file))
		check.Equal(t, got[1:], c.Numbers[1:])
		hashes = append(hashes, hash)
		_, err = columns.Numbers(t.Context(), d, "width", func(int, []float64) {})
		check.ErrorContains(t, err, `no column "width"`, "seconds: ")
	}
	check.True(t, hashes[0] != hashes[1], "the hash ignores a value")
}
