package catalog

import "strings"

// ColumnsDir holds the shards' columns, named after their digests.
const ColumnsDir = Dir + "/columns"

// AddedColumnsDir holds those that came from tables.
const AddedColumnsDir = ColumnsDir + "/added"

// ColumnsName is where the columns lie that were measured from the shard.
func (s *Shard) ColumnsName() string { return ColumnsDir + "/" + s.Digest + ".parquet" }

// AddedColumnsName is where the columns lie that came from tables.
func (s *Shard) AddedColumnsName() string { return AddedColumnsDir + "/" + s.Digest + ".parquet" }

// WithColumns appends the files of columns that belong to the indexes among some files.
func WithColumns(files []string) []string {
	for _, name := range files {
		if isIndexName(name) {
			s := Shard{Digest: strings.TrimSuffix(strings.TrimPrefix(name, IndexDir+"/"), IndexEnding)}
			files = append(files, s.ColumnsName(), s.AddedColumnsName())
		}
	}
	return files
}
