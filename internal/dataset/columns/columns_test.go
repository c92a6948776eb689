package columns_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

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

// golden returns a stored file. A newer library may write other bytes, so it is read, and not compared.
func golden(t *testing.T, name string, fresh []byte) []byte {
	path := check.Root(filepath.Join("testdata", name))
	if _, err := os.Stat(path); err != nil {
		check.Golden(t, name, fresh)
	}
	file, err := os.ReadFile(path)
	check.NoError(t, err)
	return file
}

func TestStoredColumnsStayReadable(t *testing.T) {
	for _, file := range [][]byte{golden(t, "columns-v1.parquet", nil), smallFile(t)} {
		got, err := dump(t, stored(t, file, 3))
		check.NoError(t, err)
		check.Equal(t, got, small)
	}
}

func TestWholeNumbersKeepAllTheirDigits(t *testing.T) {
	want := map[string][]columns.Exact{
		"signed":   {columns.Whole(int64(math.MinInt64)), columns.Whole(int64(-1<<53 - 1)), columns.Whole(int64(math.MaxInt64))},
		"unsigned": {columns.Whole(int64(7)), columns.Whole(uint64(1<<63 + 1)), columns.Whole(uint64(math.MaxUint64))},
		"mixed":    {{Float: 0.5}, columns.Whole(int64(1<<53 + 1)), {}},
	}
	table := columns.Table{Samples: 3}
	for name, numbers := range want {
		for place, number := range numbers {
			table.Column(columns.ID{Name: name, Kind: columns.Number}).SetValue(place, columns.Value{Exact: number})
		}
	}
	fresh, err := table.Encode(digest)
	check.NoError(t, err)
	for _, file := range [][]byte{golden(t, "columns-v2.parquet", fresh), fresh} {
		check.NoError(t, columns.Each(t.Context(), stored(t, file, 3), func(_ int, shard *columns.Shard) error {
			for name, numbers := range want {
				c, _, err := shard.Read(columns.ID{Name: name, Kind: columns.Number})
				check.NoError(t, err)
				check.Equal(t, c.IsRounded, name == "mixed")
				check.True(t, c.IsRounded || slices.Equal([]columns.Exact{c.Number(0), c.Number(1), c.Number(2)}, numbers), "%s has changed", name)
			}
			return nil
		}))
		type row struct {
			Signed   int64  `parquet:"signed,optional"`
			Unsigned uint64 `parquet:"unsigned,optional"`
		}
		rows, err := parquet.Read[row](bytes.NewReader(file), int64(len(file))) // as other tools see them
		check.NoError(t, err)
		check.Equal(t, rows, []row{{math.MinInt64, 7}, {-1<<53 - 1, 1<<63 + 1}, {math.MaxInt64, math.MaxUint64}})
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
