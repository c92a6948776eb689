// Package catalog is the format of what lies beside the shards: one manifest a set of shards, and one index a
// shard. docs/format.md specifies both. It does no I/O.
package catalog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	// ManifestFormat is the manifest version that this code writes, and the newest that it reads.
	ManifestFormat = 1
	// MaxManifestBytes admits about a million shards.
	MaxManifestBytes = 256 << 20
	// MaxShardSamples keeps a sample's place in its shard within an int32.
	MaxShardSamples = 1 << 30
	maxShardBytes   = 1 << 42
	// MaxParts bounds the packs that share one source.
	MaxParts = 100_000

	// Dir is the folder, beside the shards, that holds manifests and indexes.
	Dir = ".shardctl"
	// IndexDir holds the indexes.
	IndexDir = Dir + "/index"
	// IndexEnding ends an index's name.
	IndexEnding = ".idx"
	// ReceiptEnding ends the name of a receipt in Dir, which says which pack a shard is from. It is written before the
	// shard appears, and deleted once the manifest has.
	ReceiptEnding = ".done"
	// PackedSet is the name of the set that pack writes.
	PackedSet = "shard"
	// TableSet is that of all a folder's tables, whose names often have hashes in them.
	TableSet = "_tables"
)

// Compression names how a shard's tar stream is stored.
type Compression string

// The compressions.
const (
	None Compression = "none"
	Gzip Compression = "gzip"
	Zstd Compression = "zstd"
)

// Manifest lists one set of shards.
type Manifest struct {
	Format int `json:"format"`
	// Unfinished stands in for the manifest while a pack runs, so that one read tells a reader which it is.
	Unfinished *Unfinished `json:"unfinished,omitempty"`
	// CopyOf is the source of a folder that "sync --to" made. Only a copy of that source may replace it.
	CopyOf string `json:"copy_of,omitempty"`
	// MadeBy names the source and the function of a dataset that was computed, so that the same work is not done twice.
	MadeBy string `json:"made_by,omitempty"`
	// Replaces lists the files of the dataset that an overwrite has yet to delete, while the shards have staged names.
	Replaces []string `json:"replaces,omitempty"`
	// Fields counts the samples that have each field.
	Fields  map[string]int64 `json:"fields,omitempty"`
	Classes []string         `json:"classes,omitempty"`
	// ClassOrdered says that neighbouring samples are known to share a class.
	ClassOrdered bool    `json:"class_ordered,omitempty"`
	Shards       []Shard `json:"shards"`
}

// Unfinished describes a pack that has begun.
type Unfinished struct {
	// Plan identifies the input and settings, so that only the same command resumes it.
	Plan string `json:"plan"`
	// Files are those that it will write, and those of the dataset that it replaces.
	Files []string `json:"files,omitempty"`
	// Parts is the number of packs that share the source, if there are such.
	Parts int `json:"parts,omitempty"`
	// Bookmark, in a receipt, is where the program that made the shard goes on from.
	Bookmark string `json:"bookmark,omitempty"`
}

// Shard is a manifest's entry for one shard.
type Shard struct {
	Name         string      `json:"name"`
	Size         int64       `json:"size"`
	TarSize      int64       `json:"tar_size"`
	Compression  Compression `json:"compression"`
	Samples      int64       `json:"samples"`
	ChunkSamples int64       `json:"chunk_samples"`
	IndexSize    int64       `json:"index_size"`
	// Digest is the SHA-256 of the index's head, which holds the checksums of the shard and of the tables.
	Digest string `json:"digest"`
	// Keys, unless empty, is a hash of the keys in their order. See HashOfKeys.
	Keys string `json:"keys,omitempty"`
}

// Chunks is the number of chunks. A shard without samples has one, for the end-of-archive mark.
func (s *Shard) Chunks() int {
	return int(max(1, (s.Samples+s.ChunkSamples-1)/s.ChunkSamples))
}

// SampleNumber counts through the shard to a chunk's sample.
func (s *Shard) SampleNumber(chunk int, sample int32) int64 {
	return int64(chunk)*s.ChunkSamples + int64(sample)
}

// LacksRestartPoints reports whether the shard is large, and has to be fetched and held whole.
func (s *Shard) LacksRestartPoints() bool {
	return s.Compression != None && s.Chunks() == 1 && s.Samples > 1 && s.TarSize > 4<<20
}

// IndexName is where the shard's index lies, relative to the shard's folder.
func (s *Shard) IndexName() string { return IndexDir + "/" + s.Digest + IndexEnding }

// ManifestName is where a set's manifest lies, relative to the set's folder.
func ManifestName(set string) string { return Dir + "/" + set + ".json" }

var (
	shardEnding = regexp.MustCompile(`(?i)\.(tar|tar\.gz|tgz|tar\.zst|tar\.zstd|tzst|tar\.bz2|tar\.xz)$`)
	tableEnding = regexp.MustCompile(`(?i)\.(parquet|(jsonl|ndjson|json)(\.gz|\.zst|\.zstd)?)$`)
	shardNumber = regexp.MustCompile(`[-_.]?[0-9]+([-_]of[-_][0-9]+)?$`)
)

func isDigest(text string) bool {
	return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == ""
}

func isIndexName(name string) bool {
	digest := strings.TrimSuffix(path.Base(name), IndexEnding)
	return isDigest(digest) && name == (&Shard{Digest: digest}).IndexName()
}

// IsShardName reports whether a file is named like a shard.
func IsShardName(name string) bool {
	return !strings.HasPrefix(path.Base(name), ".") && shardEnding.MatchString(name)
}

// IsTableName reports whether a file is named like Parquet or JSON Lines.
func IsTableName(name string) bool {
	return !strings.HasPrefix(path.Base(name), ".") && tableEnding.MatchString(name[max(0, len(name)-len(".ndjson.zstd")):])
}

// IsParquetName is IsTableName for Parquet alone.
func IsParquetName(name string) bool {
	return IsTableName(name) && strings.EqualFold(path.Ext(name), ".parquet")
}

// SetOf names the set that a shard belongs to: "train" for train-0007.tar, "_" for 0007.tar.
func SetOf(shardName string) string {
	if IsTableName(shardName) {
		return TableSet
	}
	set := shardNumber.ReplaceAllString(shardEnding.ReplaceAllString(UsualName(path.Base(shardName)), ""), "")
	return cmp.Or(set, "_")
}

// Files lists the shards and indexes that a manifest accounts for, finished or not. A nil one has none.
func (m *Manifest) Files() (files []string) {
	if m == nil {
		return nil
	}
	if m.Unfinished != nil {
		files = slices.Clone(m.Unfinished.Files)
	}
	for _, shard := range m.Shards {
		files = append(files, shard.Name, shard.IndexName())
	}
	return files
}

// IsFileOf reports whether a name can be that of a set's shard or index. A manifest can get no other file deleted.
func IsFileOf(set, name string) bool {
	return isIndexName(name) || ((IsShardName(name) || IsTableName(name)) && path.Base(name) == name && SetOf(name) == set)
}

// ErrDamagedManifest means that a manifest's file is not as it was written.
var ErrDamagedManifest = errors.New("damaged manifest")

// ending closes a manifest's JSON object with the checksum of all that comes before.
func ending(body []byte) []byte {
	return fmt.Appendf(nil, ",\"crc32c\":\"%08x\"}", Checksum(0, body))
}

// Encode returns the manifest's file.
func (m *Manifest) Encode() ([]byte, error) {
	stamped := *m
	stamped.Format = ManifestFormat
	data, err := json.Marshal(&stamped)
	if err != nil {
		return nil, err
	}
	body := data[:len(data)-1]
	return append(append(body, ending(body)...), '\n'), nil
}

// ParseManifest reads and checks a manifest's file.
func ParseManifest(data []byte) (*Manifest, error) {
	if len(data) > MaxManifestBytes {
		return nil, fmt.Errorf("manifest is larger than the limit of %d MiB", MaxManifestBytes>>20)
	}
	var m Manifest
	err := json.Unmarshal(data, &m)
	data = bytes.TrimSpace(data)
	body := data[:max(0, len(data)-len(ending(nil)))]
	switch {
	case m.Format > ManifestFormat:
		return nil, fmt.Errorf("manifest has format %d, and this release reads up to %d (upgrade shardctl)", m.Format, ManifestFormat)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrDamagedManifest, err)
	case m.Format < 1 || !bytes.HasSuffix(data, ending(body)):
		return nil, fmt.Errorf("%w: its checksum does not match (shardctl index writes a new one)", ErrDamagedManifest)
	}
	seen := make(map[string]bool, len(m.Shards))
	for i := range m.Shards {
		shard := &m.Shards[i]
		if err := shard.Validate(); err != nil {
			return nil, fmt.Errorf("%w: shard %q: %w", ErrDamagedManifest, shard.Name, err)
		}
		if seen[shard.Name] {
			return nil, fmt.Errorf("%w: shard %q is listed twice", ErrDamagedManifest, shard.Name)
		}
		seen[shard.Name] = true
	}
	return &m, nil
}

// Validate checks all that later code relies on.
func (s *Shard) Validate() error {
	leastSampleBytes := int64(512)
	if IsTableName(s.Name) {
		leastSampleBytes = int64(len("{}"))
	}
	switch {
	case !fs.ValidPath(s.Name) || s.Name == "." || strings.Contains(s.Name, "/"):
		return errors.New("its name is not a plain file name")
	case !isDigest(s.Digest):
		return errors.New("its digest is not a SHA-256")
	case s.Compression != None && s.Compression != Gzip && s.Compression != Zstd:
		return fmt.Errorf("unknown compression %q", s.Compression)
	case s.Size <= 0 || s.Size > maxShardBytes || s.TarSize <= 0 || s.TarSize > maxShardBytes:
		return errors.New("its size is out of range")
	case s.Samples < 0 || s.Samples > min(MaxShardSamples, s.TarSize/leastSampleBytes) || s.ChunkSamples < 1 || s.ChunkSamples > MaxShardSamples:
		return errors.New("its sample counts are out of range")
	case s.IndexSize < s.HeadSize() || s.IndexSize > maxIndexBytes:
		return errors.New("its index size is out of range")
	}
	return nil
}
