package reader

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/hubserver"
	"github.com/shardctl/shardctl/internal/testkit/served"
	"github.com/shardctl/shardctl/writer"
)

type tableRow struct {
	Blob  []byte  `parquet:"blob,plain"`
	Label int64   `parquet:"label"`
	Score float64 `parquet:"score"`
	Text  string  `parquet:"text,snappy"`
}

// tableShape describes Parquet files whose labels are in order.
type tableShape struct {
	files, rows, groupRows, blobBytes int
	hasPageIndex                      bool
}

func (s tableShape) build(t *testing.T) fixture.Files {
	files, random := fixture.Files{}, rand.NewChaCha8([32]byte{})
	for file := range s.files {
		rows := make([]tableRow, s.rows)
		for i := range rows {
			n := file*s.rows + i
			rows[i] = tableRow{make([]byte, s.blobBytes), int64(n * 3 / (s.files * s.rows)), float64(n), fmt.Sprint("row ", n)}
			_, _ = random.Read(rows[i].Blob[8:])
		}
		var content bytes.Buffer
		check.NoError(t, parquet.Write(&content, rows, parquet.MaxRowsPerRowGroup(int64(s.groupRows)), parquet.DataPageStatistics(false), parquet.SkipPageBounds("blob"),
			parquet.KeyValueMetadata("huggingface", `{"info":{"features":{"label":{"_type":"ClassLabel","names":["ant","bee","cat"]}}}}`)))
		name := fmt.Sprintf("train-%d.parquet", file)
		files[name] = content.Bytes()
		if !s.hasPageIndex {
			files[name] = withoutPageIndex(t, content.Bytes())
		}
	}
	return files
}

func withoutPageIndex(t *testing.T, content []byte) []byte {
	file, err := parquet.OpenFile(bytes.NewReader(content), int64(len(content)))
	check.NoError(t, err)
	for _, group := range file.Metadata().RowGroups {
		for i := range group.Columns {
			group.Columns[i] = format.ColumnChunk{MetaData: group.Columns[i].MetaData}
		}
	}
	footer, err := thrift.Marshal(new(thrift.CompactProtocol), file.Metadata())
	check.NoError(t, err)
	size := len(footer)
	return slices.Concat(content, footer, []byte{byte(size), byte(size >> 8), byte(size >> 16), 0}, []byte("PAR1"))
}

// asPacked returns the files that pack makes of a source.
func asPacked(t *testing.T, source string) fixture.Files {
	dest, files := t.TempDir(), fixture.Files{}
	_, err := writer.Pack(t.Context(), source, dest, writer.Options{Logger: new(fixture.Log).Logger()})
	check.NoError(t, err)
	for batch, err := range open(t, dest, Options{}).Epoch(t.Context()) {
		check.NoError(t, err)
		for _, sample := range batch.Valid() {
			for _, field := range sample.Fields {
				files[sample.Key+"."+field.Name] = bytes.Clone(field.Data)
			}
		}
	}
	return files
}

func sizeOf(files fixture.Files) (size int64) {
	for _, content := range files {
		size += int64(len(content))
	}
	return size
}

func TestParquetIsReadOnceAndResumesOnOtherRanks(t *testing.T) {
	for name, shape := range map[string]tableShape{
		"pages": {2, 900, 700, 40_000, true}, "small groups": {3, 500, 7, 3000, false}, "large groups": {4, 610, 300, 40_000, false},
	} {
		t.Run(name, func(t *testing.T) {
			tables := shape.build(t)
			dir, total := tables.Write(t), shape.files*shape.rows
			files, web := asPacked(t, dir), served.Web(t, dir)
			source := fmt.Sprintf("%s/train-{0..%d}.parquet", web.URL, shape.files-1)
			var whole, begun []string
			var state []byte
			for rank := range 2 {
				opts := Options{BatchSize: 16, Rank: rank, WorldSize: 2, CacheDir: t.TempDir(), Epochs: 2}
				web.Bytes.Store(0)
				r := open(t, source, opts)
				check.Equal(t, r.Classes(), []string{"ant", "bee", "cat"})
				steps, want := readEpoch(t, r, files), r.StepsPerEpoch()
				check.Equal(t, len(steps), want)
				readEpoch(t, r, files)
				if share := float64(web.Bytes.Load()) / float64(sizeOf(tables)/2); shape.blobBytes > 3000 {
					check.True(t, share < 1.26, "rank %d fetched %.2fx its share in two epochs", rank, share) // a large group is a quarter of it
				}
				r = open(t, dir, Options{BatchSize: 16, Rank: rank, WorldSize: 2, Memory: 64 << 20})
				first, err := tryRead(t, r, files, 20)
				check.NoError(t, err)
				check.Equal(t, first, steps[:20])
				state, _ = r.State()
				whole, begun = append(whole, keysOf(steps)...), append(begun, keysOf(first)...)
			}
			for rank := range 3 {
				r := open(t, tables.Write(t), Options{BatchSize: 9, Rank: rank, WorldSize: 3}) // a copy of the files
				check.NoError(t, r.Restore(state))
				begun = append(begun, keysOf(readEpoch(t, r, files))...)
			}
			slices.Sort(whole)
			slices.Sort(begun)
			check.Equal(t, begun, whole)
			check.Equal(t, [2]int{len(whole), len(slices.Compact(whole))}, [2]int{total, total})
		})
	}
}

func TestLargeRowGroupsGetFewLanes(t *testing.T) {
	for _, c := range [][3]int{{2 << 20, 3, 64}, {8 << 20, 128, 64}, {11 << 20, 8, 32}, {100 << 20, 1, 4}, {100 << 20, 3, 6}, {100 << 20, 16, 16}, {1 << 30, 1, 1}} {
		check.Equal(t, order.DefaultLanesFor(int64(c[0]), c[1]), c[2])
	}
}

// The files were written by pyarrow, and their order is what saved states of Parquet resume into.
func TestOrderOfParquetIsPinned(t *testing.T) {
	var got bytes.Buffer
	for _, lanes := range []int{0, 2} {
		r := open(t, check.Root("testdata/parquet/small"), Options{BatchSize: 4096, Seed: 5, Lanes: lanes})
		for _, shard := range r.source.Datasets[0].Shards {
			fmt.Fprintln(&got, shard.Name, shard.ChunkSamples, shard.TarSize, shard.Parquet.Spans)
		}
		for _, step := range readEpoch(t, r, nil) {
			fmt.Fprintln(&got, step.keys[0], step.keys[len(step.keys)-1])
		}
		state, err := r.State()
		check.NoError(t, err)
		fmt.Fprintf(&got, "%s\n", state)
	}
	check.Golden(t, "parquet/order.txt", got.Bytes())
}

func TestOnlyTheColumnsInUseAreFetched(t *testing.T) {
	tables := tableShape{1, 600, 200, 20_000, false}.build(t)
	web := served.Web(t, tables.Write(t))
	r := open(t, web.URL+"/train-0.parquet", Options{Fields: []string{"cls", "json.Text"}, Where: "json.score >= 500 and cls == 2", NoShuffle: true, CacheDir: CacheOff, Epochs: 1})
	files := fixture.Files{}
	for n := 500; n < 600; n++ {
		files[fmt.Sprintf("train-0-%09d.json", n)], files[fmt.Sprintf("train-0-%09d.cls", n)] = fmt.Appendf(nil, `{"text":"row %d"}`, n), []byte("2")
	}
	check.Equal(t, len(keysOf(readEpoch(t, r, files))), 100)
	check.True(t, web.Bytes.Load() < sizeOf(tables)/100, "%d bytes were fetched", web.Bytes.Load())
	check.ErrorContains(t, epochError(t, open(t, web.URL+"/train-0.parquet", Options{Fields: []string{"json.txet"}})), `no column "txet"`)
}

func TestParquetGoesWithOtherSettings(t *testing.T) {
	dir := tableShape{2, 150, 40, 100, true}.build(t).Write(t)
	files, tars := asPacked(t, dir), t.TempDir()
	_, err := writer.Pack(t.Context(), dir, tars, writer.Options{Logger: new(fixture.Log).Logger()})
	check.NoError(t, err)
	for name, opts := range map[string]Options{
		"split": {Split: SplitVal}, "keys": {DropKeys: []string{"train-1-000000003"}}, "where": {Where: "json.text == 'row 7' or key == 'train-1-000000001'"},
		"budget": {BatchBudget: map[string]float64{"json.score": 2000}}, "batch-by": {BatchBy: "cls"}, "repeats": {Repeats: 2}, "join": {Join: []string{tars}},
	} {
		t.Run(name, func(t *testing.T) {
			check.Equal(t, sortedKeys(readEpoch(t, open(t, dir, opts), files)), sortedKeys(readEpoch(t, open(t, tars, opts), files)))
		})
	}
	check.Equal(t, len(keysOf(readEpoch(t, open(t, tars, Options{Join: []string{dir}, Fields: []string{"bin", "json"}}), files))), 300)
	for _, weights := range [][]float64{nil, {1, 1}} {
		check.Equal(t, len(keysOf(readEpoch(t, open(t, dir+"::"+tars, Options{Weights: weights}), files))), 600)
	}
	sample, err := open(t, dir, Options{}).Find(t.Context(), "train-1-000000077")
	check.NoError(t, err)
	check.Equal(t, sample.Fields[0].Data, files["train-1-000000077.bin"])
	_, err = Open(t.Context(), dir, Options{Where: "bin.bytes > 1"})
	check.ErrorContains(t, err, "shardctl index")
}

func TestParquetInClassOrderIsWarnedOf(t *testing.T) {
	var log fixture.Log
	open(t, tableShape{6, 100, 50, 10, false}.build(t).Write(t), Options{Logger: log.Logger()})
	check.Equal(t, log.Count("class order"), 1)
}

func TestDamagedOrChangedParquetIsNamed(t *testing.T) {
	tables := tableShape{2, 400, 100, 30_000, false}.build(t)
	dir := tables.Write(t)
	second := filepath.Join(dir, "train-1.parquet")
	files, opened := asPacked(t, dir), open(t, dir, Options{})
	fixture.FlipBit(t, second, 4_000_000)
	check.ErrorContains(t, epochError(t, opened), "train-1.parquet", "changed")
	check.ErrorContains(t, epochError(t, open(t, dir, Options{})), "train-1.parquet", "fails its checksum")
	r := open(t, dir, Options{SkipBad: true, MaxBadShare: 0.5})
	read := len(keysOf(readEpoch(t, r, files)))
	check.True(t, read >= 700 && read+int(r.Stats().Skipped) == 800 && read < 800, "%d were read and %d skipped", read, r.Stats().Skipped)

	check.NoError(t, os.Truncate(second, 5_000_000))
	_, err := Open(t.Context(), dir, Options{})
	check.ErrorContains(t, err, "train-1.parquet", "cut short")
	var other bytes.Buffer
	check.NoError(t, parquet.Write(&other, []struct {
		Text string `parquet:"text"`
	}{{"a"}}))
	check.NoError(t, os.WriteFile(second, other.Bytes(), 0o600))
	_, err = Open(t.Context(), dir, Options{})
	check.ErrorContains(t, err, "train-1.parquet", "train-0.parquet", `lacks the column "blob"`)
}

func TestParquetSurvivesAFaultyLink(t *testing.T) {
	dir := tableShape{1, 400, 100, 30_000, true}.build(t).Write(t)
	files, web := asPacked(t, dir), served.Web(t, dir)
	for _, fault := range []faultproxy.Fault{faultproxy.Reset, faultproxy.IgnoreRange} {
		web.Fired.Store(0)
		web.Set(faultproxy.Link{Fault: fault, Share: 0.4})
		check.Equal(t, len(keysOf(readEpoch(t, open(t, web.URL+"/train-0.parquet", Options{CacheDir: CacheOff}), files))), 400)
		check.True(t, web.Fired.Load() > 0, "no %s happened", fault)
	}
}

func TestFootersFromTheHubCostOneResolveAndAreKept(t *testing.T) {
	const count = 300
	one, files := tableShape{1, 20, 20, 3000, true}.build(t)["train-0.parquet"], fixture.Files{"README.md": []byte("# Blobs")}
	for n := range count {
		files[fmt.Sprintf("data/train-%05d.parquet", n)] = one
	}
	server, opts := hubserver.Serve(t), Options{CacheDir: t.TempDir(), Epochs: 1}
	server.MustPush(t, "a/b", "main", files.Write(t))
	r := open(t, "hf://datasets/a/b", opts)
	_, err := r.Sync(t.Context(), SyncOptions{})
	check.NoError(t, err)
	check.Equal(t, server.Resolves.Load(), count)
	server.Hub.Close() // so that only what was staged can be read
	opts.Fields = []string{"bin"}
	check.Equal(t, len(keysOf(readEpoch(t, open(t, "hf://datasets/a/b", opts), nil))), count*20)
	check.Equal(t, server.Resolves.Load(), count)
}

func TestJSONLinesStreamAsPackReadsThem(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	fmt.Fprint(w, strings.Repeat(`{"a": NaN, "b": "caf\u00e9"}`+"\r\n\r\n", 3000))
	check.NoError(t, w.Close())
	dir := fixture.Files{"a.jsonl": []byte("\ufeff{\"a\": 1}\r{\"__key__\": \"own.1\"}"), "deep/b.c.jsonl.gz": zipped.Bytes(), "empty.jsonl": nil, "info.json": []byte("{}")}.Write(t)
	check.Equal(t, len(keysOf(readEpoch(t, open(t, dir, Options{}), asPacked(t, dir)))), 3002)

	bad := fixture.Files{"a.jsonl": []byte("{}\n{\"a\":\n{}\n"), "list.json": []byte("[{}, {}]"), "cut.json.gz": zipped.Bytes()[:zipped.Len()-9]}.Write(t)
	check.ErrorContains(t, epochError(t, open(t, bad+"/a.jsonl", Options{})), "a.jsonl", "line 2 is not JSON")
	check.Equal(t, sortedKeys(readEpoch(t, open(t, bad+"/a.jsonl", Options{SkipBad: true}), nil)), []string{"a-000000000", "a-000000002"})
	check.ErrorContains(t, epochError(t, open(t, bad+"/list.json", Options{})), "list.json", "shardctl pack")
	check.ErrorContains(t, epochError(t, open(t, bad+"/cut.json.gz", Options{})), "cut.json.gz", "unexpected EOF")
}

func TestATableKeepsItsSplitAndKeyListsBesideAnother(t *testing.T) {
	files := fixture.Files{}
	for name, content := range (tableShape{1, 200, 50, 10, true}).build(t) {
		files["wiki/"+name], files["code/"+name] = content, content
	}
	dir := files.Write(t)
	both := dir + "/wiki::" + dir + "/code"
	for _, opts := range []Options{{Split: SplitVal}, {DropKeys: []string{"train-0-000000003"}}} {
		var want []string
		for _, folder := range []string{"code/", "wiki/"} {
			for _, key := range sortedKeys(readEpoch(t, open(t, dir+"/wiki", opts), nil)) {
				want = append(want, folder+key)
			}
		}
		check.Equal(t, sortedKeys(readEpoch(t, open(t, both, opts), nil)), want)
		if opts.Split != "" {
			packed := t.TempDir()
			_, err := writer.Pack(t.Context(), both, packed, writer.Options{Logger: new(fixture.Log).Logger()})
			check.NoError(t, err)
			check.Equal(t, sortedKeys(readEpoch(t, open(t, packed, opts), nil)), want)
		}
		opts.Weights = []float64{1, 1}
		mix := open(t, both, opts)
		check.Equal(t, slices.Compact(sortedKeys(slices.Concat(readEpoch(t, mix, nil), readEpoch(t, mix, nil)))), want)
	}
}

func TestTextsThatAreTooLongForAColumnAreNeverJudged(t *testing.T) {
	var content bytes.Buffer
	check.NoError(t, parquet.Write(&content, []tableRow{{Text: "a cat"}, {Text: "a cat" + strings.Repeat("!", 300)}}))
	dir := fixture.Files{"a.parquet": content.Bytes()}.Write(t)
	for _, filter := range []string{`json.text endsWith "!"`, "json.text != nil", "json.text == nil"} {
		_, err := Open(t.Context(), dir, Options{Where: filter})
		check.ErrorContains(t, err, "1 text is too long")
	}
	check.Equal(t, keysOf(readEpoch(t, open(t, dir, Options{Where: `json.text != nil and json.text != ""`}), nil)), []string{"a-000000000"})
}

func TestCompressedJSONInAFolderIsPackedAsRows(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	fmt.Fprint(w, "{\"a\":1}\n{\"a\":2}\n")
	check.NoError(t, w.Close())
	dir := fixture.Files{"c4-0.json.gz": zipped.Bytes(), "c4-1.json.gz": zipped.Bytes()}.Write(t)
	check.Equal(t, len(keysOf(readEpoch(t, open(t, dir, Options{}), asPacked(t, dir)))), 4)
}
