package dataset

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/store"
	"github.com/shardctl/shardctl/tarshard"
)

// Parquet is what a file's footer says in place of an index.
type Parquet struct {
	// Spans has the first row of each run that is fetched and decoded as a whole.
	Spans []int32
	// Hash is the footer's. It is the same for every copy of the file.
	Hash    string
	HasKeys bool
	Reader  ParquetReader
}

// ParquetReader reads Parquet files for the packages below the fetcher.
type ParquetReader interface {
	Footer(ctx context.Context, shard *Shard) (*table.Footer, error)
	// EachRow visits the samples in stored order, with these fields. A fault is one sample's.
	EachRow(ctx context.Context, shard *Shard, fields []string, visit func(sample tarshard.Sample, fault error) error) error
}

// IsTable reports whether the shard is Parquet or JSON Lines.
func (s *Shard) IsTable() bool { return s.Stem != "" }

// HasTables reports whether any shard is a table.
func (d *Dataset) HasTables() bool { return slices.ContainsFunc(d.Shards, (*Shard).IsTable) }

// HasParquet reports whether any shard is read by its footer.
func (d *Dataset) HasParquet() bool {
	return slices.ContainsFunc(d.Shards, func(shard *Shard) bool { return shard.Parquet != nil })
}

// SpanOf returns the span that a row lies in, by its first row and the one after its last.
func (s *Shard) SpanOf(row int64) (from, to int64) {
	spans := s.Parquet.Spans
	next, _ := slices.BinarySearch(spans, int32(row)+1)
	to = s.Samples
	if next < len(spans) {
		to = int64(spans[next])
	}
	return int64(spans[next-1]), to
}

// SetFooter describes a Parquet file. Saved states depend on the size of its chunks.
func (s *Shard) SetFooter(footer *table.Footer, reader ParquetReader) error {
	const bytesAroundRow = 64
	if footer.Rows > catalog.MaxShardSamples {
		return fmt.Errorf("it has more than the limit of %d rows", catalog.MaxShardSamples)
	}
	s.Compression, s.Samples, s.TarSize = catalog.None, footer.Rows, footer.SampleBytes+bytesAroundRow*footer.Rows
	s.ChunkSamples = int64(catalog.SamplesFilling(catalog.ChunkBytes, max(1, s.TarSize/max(1, s.Samples))))
	s.Parquet = &Parquet{Hash: footer.Hash, HasKeys: footer.Holds(rows.KeyColumn) != "", Reader: reader}
	for _, row := range footer.Spans() {
		s.Parquet.Spans = append(s.Parquet.Spans, int32(row))
	}
	return nil
}

// AddSchemas adds the fields and classes of the Parquet files, and refuses those of one folder or pattern if they disagree.
func (s *Source) AddSchemas(d *Dataset, schemas map[*Shard]*table.Schema) error {
	firsts := map[int]*Shard{}
	for _, shard := range d.Shards {
		schema := schemas[shard]
		if schema == nil || shard.Samples == 0 {
			continue
		}
		part, _ := s.PartOf(shard)
		if firsts[part] == nil {
			firsts[part] = shard
		}
		if err := schema.CheckLike(schemas[firsts[part]]); err != nil {
			return fmt.Errorf("%s is not like %s: %w (name only files of one kind, or join the kinds with ::)", shard.URL(), firsts[part].Name, err)
		}
		_, names := rows.ClassColumn(schema.ClassNames)
		shard.ClassList = d.addList(names)
		if !d.Indexed || shard.IsFromNote {
			continue
		}
		d.Fields[rows.JSONField] += shard.Samples
		if names != nil {
			d.Fields[ClassField] = 0 // some may have none
		}
	}
	if d.ClassLists != nil {
		JoinClasses(d)
	}
	return nil
}

// nameTables gives each table its stems.
func (s *Source) nameTables(d *Dataset) {
	parts := map[int]*Dataset{}
	for _, shard := range d.Shards {
		part, _ := s.PartOf(shard)
		parts[part] = cmp.Or(parts[part], &Dataset{})
		parts[part].Shards = append(parts[part].Shards, shard)
	}
	for _, part := range parts {
		setStems(part)
	}
	for _, shard := range d.Shards {
		shard.LoneStem = shard.Stem
	}
	setStems(d)
}

// SeparateKeys gives the tables of datasets that were opened separately the keys that they have in a::b, if two would
// otherwise have the same.
func SeparateKeys(datasets ...*Dataset) {
	owners := map[string]*Dataset{}
	for _, d := range datasets {
		for _, shard := range d.Shards {
			if owner := owners[shard.Stem]; shard.IsTable() && owner != nil && owner != d {
				setStems(datasets...)
				return
			}
			owners[shard.Stem] = d
		}
	}
}

func setStems(datasets ...*Dataset) {
	var tables []*Shard
	var urls []string
	for _, d := range datasets {
		for _, shard := range d.Shards {
			if catalog.IsTableName(shard.Name) {
				tables, urls = append(tables, shard), append(urls, shard.URL())
			}
		}
	}
	if tables != nil {
		for i, stem := range rows.Stems(urls) {
			tables[i].Stem = stem
		}
	}
}

// LoneKey returns the key that a sample has where its part of a::b is read alone.
func (s *Shard) LoneKey(key string, place int) string {
	if s.LoneStem == "" || s.LoneStem == s.Stem || key != rows.NumberedKey(s.Stem, int64(place)) {
		return key
	}
	return rows.NumberedKey(s.LoneStem, int64(place))
}

// IsSidecar reports whether a file is like the notes, counts and indexes that lie beside shards and tables.
func IsSidecar(name string) bool {
	if catalog.IsTableName(name) && !strings.EqualFold(path.Ext(name), ".json") {
		return false // such as C4's .json.gz
	}
	return slices.Contains([]string{"md", "txt", "json", "yaml", "yml", "py", "csv", "tsv", "idx", "index", "log", "md5", "sha256"}, table.Ending(name))
}

func mayBeData(name string) bool { return !IsSidecar(name) && path.Ext(name) != "" }

// tablesAmong returns the tables that some files are, but for sidecars. It returns none if there are files of other kinds,
// which a table may only describe. A plain .json file counts only where its ending was asked for.
func tablesAmong(files []string, isJSONNamed bool) (tables []string) {
	for _, file := range files {
		switch {
		case catalog.IsTableName(file) && (isJSONNamed || !strings.EqualFold(path.Ext(file), ".json")):
			tables = append(tables, file)
		case mayBeData(file):
			return nil
		}
	}
	return tables
}

// leadsToTables follows a folder's first subfolders, so that a folder of a million pictures is not searched.
func leadsToTables(ctx context.Context, place Place, files map[string]store.Object, depth int) bool {
	const maxFolders, maxFiles = 4, 100
	names := slices.DeleteFunc(slices.Collect(maps.Keys(files)), isHidden)
	if hasTables := tablesAmong(names, false) != nil; hasTables || depth == 0 || slices.ContainsFunc(names, mayBeData) {
		return hasTables
	}
	folders, _ := place.subfolders(ctx, maxFolders) // the caller meets a failure again
	return slices.ContainsFunc(folders, func(folder string) bool {
		inside, _, _ := place.Files(ctx, folder, maxFiles)
		return leadsToTables(ctx, place.below(folder), inside, depth-1)
	})
}
