// Package dataset turns a source, such as s3://bucket/train or train-{000..146}.tar, into its shards and what their
// manifests say of them.
package dataset

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

// Dataset is a list of shards, and what their manifests say of them as a whole.
type Dataset struct {
	Shards []*Shard
	// Indexed says that a manifest lists every shard but those of Parquet. Otherwise only their names, sizes and versions are known.
	Indexed bool
	// Fields counts the samples that have each field. The counts are 0 where only part of a set is selected.
	Fields       map[string]int64
	ClassOrdered bool
	// Joins are the datasets whose fields a reader adds to these samples.
	Joins []Join `json:"-"`
	classNames
}

// Join is a dataset whose samples are matched with another's by key.
type Join struct {
	*Dataset
	// Starts has the position of each of the other's shards. Matches has, by position, that of each sample's match, which
	// is negative for none. It is nil where both have the same keys in the same order.
	Starts  map[*Shard]int64
	Matches []int64
	// KeepsOwnColumns lets the other's columns stand even for the fields that this one replaces, as some saved states need.
	KeepsOwnColumns bool
}

// Match returns the position of the match of the other's sample at a position.
func (j *Join) Match(position int64) int64 {
	if j.Matches == nil {
		return position
	}
	return j.Matches[position]
}

// Shard is one shard, and where it and its index lie.
type Shard struct {
	catalog.Shard
	// Version is the store's, for a shard without an index.
	Version string
	Place   Place `json:"-"`
	Index   Place `json:"-"`
	// SeenVersion is the store's for a shard with an index, if opening has told it. IsFromNote says that the store was
	// unreachable then.
	SeenVersion string `json:"-"`
	IsFromNote  bool   `json:"-"`
	// AddedVersion is the store's for its added columns, once those have been read.
	AddedVersion string `json:"-"`
	// IsKept says that Index is in the cache, since Place cannot be written to.
	IsKept bool `json:",omitempty"`

	// Item and InFolder say which of the source's expanded locations named the shard, and whether that was a folder.
	Item     int
	InFolder bool
	// Below is the shard's folder under the one where the location's wildcards begin.
	Below string `json:",omitempty"`

	// StagedColumns has a hash of each file of columns that sync has put in the cache, by its name. ReadStaged, unless nil,
	// reads those in place of Index, which is unreachable.
	StagedColumns map[string]string                 `json:",omitempty"`
	ReadStaged    func(name string) ([]byte, error) `json:"-"`

	// Stem begins the keys of a table's rows, and LoneStem does where its part of a::b is read alone. Both are empty for a tar.
	Stem, LoneStem string `json:",omitempty"`
	// Parquet is nil unless the shard is read by its footer.
	Parquet *Parquet `json:"-"`

	// ClassList says which of the dataset's ClassLists its cls counts through, from 1. It is 0 where there are no names.
	ClassList     int      `json:",omitempty"`
	joinedClasses [][]byte // by stored number; nil if no number changes
}

// URL says where the shard is, without secrets.
func (s *Shard) URL() string { return s.Place.URL(s.Name) }

// SetURL is the same for the shards of one set in one folder.
func (s *Shard) SetURL() string { return s.Place.URL(catalog.SetOf(s.Name)) }

// ID identifies the shard's content: by its digest, or else by its location and version.
func (s *Shard) ID() string {
	if s.Digest != "" {
		return s.Digest
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%d", s.Place.identity(s.Name), s.Version, s.Size)))
}

// Entry describes the shard as a manifest would. Its ID stands in for a digest that it lacks.
func (s *Shard) Entry() *catalog.Shard {
	entry := s.Shard
	entry.Digest = s.ID()
	return &entry
}

// ColumnsName is where the columns lie that were measured from the shard.
func (s *Shard) ColumnsName() string { return s.Entry().ColumnsName() }

// AddedColumnsName is where the columns lie that came from tables.
func (s *Shard) AddedColumnsName() string { return s.Entry().AddedColumnsName() }

// Version identifies the dataset's content. That of Parquet files is the same for a copy of them.
func (d *Dataset) Version() string {
	return d.hash(func(shard *Shard) string {
		if shard.Parquet != nil {
			return fmt.Sprint(shard.Size, shard.Parquet.Hash)
		}
		return shard.ID()
	})
}

// StoredVersion identifies what the cache holds of the dataset.
func (d *Dataset) StoredVersion() string { return d.hash((*Shard).ID) }

func (d *Dataset) hash(identify func(*Shard) string) string {
	hash := sha256.New()
	for _, shard := range d.Shards {
		hash.Write([]byte(identify(shard)))
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// IsFromNote reports whether the store was unreachable when the dataset was opened.
func (d *Dataset) IsFromNote() bool { return len(d.Shards) > 0 && d.Shards[0].IsFromNote }

// Totals adds up the shards' samples and stored bytes.
func (d *Dataset) Totals() (samples, bytes int64) {
	for _, shard := range d.Shards {
		samples, bytes = samples+shard.Samples, bytes+max(0, shard.Size)
	}
	return samples, bytes
}

// classNames names a dataset's classes. The same number may mean a cat in one set of shards and a dog in another, so the
// sets' names are joined into one list, and Shard.JoinedClass gives each stored number its place in that list.
type classNames struct {
	// Classes is the joined list. The first set keeps its numbers, and the names that later sets add follow.
	Classes []string
	// ClassLists are the different lists that the manifests hold.
	ClassLists [][]string `json:",omitempty"`
	// UnnamedClasses is the URL of a shard that may have classes and has no names for them, if there is one.
	UnnamedClasses string `json:",omitempty"`
}

// check takes the answer to a Stat of the shard. It records the size and version of a shard without an index, and
// compares those of an indexed one with the manifest.
func (s *Shard) check(object store.Object, err error) error {
	switch {
	case errors.Is(err, store.ErrNotFound) && s.Digest != "":
		return fmt.Errorf("%s: %w, though the manifest lists it", s.URL(), err)
	case errors.Is(err, store.ErrNotFound) && strings.ContainsAny(s.Name, "*?"):
		return fmt.Errorf("%s: %w (only * and ** are wildcards, and only where a store can be listed; name a range such as {000..146})", s.URL(), err)
	case err != nil:
		return fmt.Errorf("%s: %w", s.URL(), err)
	case s.Digest == "":
		s.Size, s.Version = object.Size, object.Version
		return nil
	}
	s.SeenVersion = object.Version
	return s.CheckSize(object)
}

// CheckSize compares the size of an indexed shard in the store with the manifest's.
func (s *Shard) CheckSize(object store.Object) error {
	if object.Size >= 0 && object.Size != s.Size {
		return fmt.Errorf("%s: it has %d bytes and the manifest says %d: it was cut short, or has changed since it was indexed", s.URL(), object.Size, s.Size)
	}
	return nil
}
