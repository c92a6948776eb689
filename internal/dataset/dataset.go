// Package dataset turns a source, such as s3://bucket/train or train-{000..146}.tar, into its shards and what their
// manifests say of them.
package dataset

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// Dataset is a run of shards.
type Dataset struct {
	Shards []*Shard
	// Indexed says that a manifest lists every shard. Otherwise only their names, sizes and versions are known.
	Indexed bool
	// Fields counts the samples that have each field. The counts are 0 where only part of a set is selected.
	Fields       map[string]int64
	ClassOrdered bool
	classNames
}

// Shard is one shard, and where it and its index lie.
type Shard struct {
	catalog.Shard
	// Version is the store's, for a shard without an index.
	Version string
	Place   Place `json:"-"`
	Index   Place `json:"-"`

	// Item and InFolder say which of the source's locations it came from, and whether that was a folder.
	Item     int
	InFolder bool

	// ClassList says which of the dataset's ClassLists its cls counts through, from 1. It is 0 where there are no names.
	ClassList     int      `json:",omitempty"`
	joinedClasses [][]byte // by stored number; nil if no number changes
}

// URL says where the shard is, without secrets.
func (s *Shard) URL() string { return s.Place.URL(s.Name) }

// ID identifies the shard's content: by its digest, or else by its location and version.
func (s *Shard) ID() string {
	if s.Digest != "" {
		return s.Digest
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%d", s.Place.identity(s.Name), s.Version, s.Size)))
}

// Version identifies the dataset's content.
func (d *Dataset) Version() string {
	hash := sha256.New()
	for _, shard := range d.Shards {
		hash.Write([]byte(shard.ID()))
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// Totals adds up the shards' samples and stored bytes.
func (d *Dataset) Totals() (samples, bytes int64) {
	for _, shard := range d.Shards {
		samples, bytes = samples+shard.Samples, bytes+max(0, shard.Size)
	}
	return samples, bytes
}

// Source is a parsed source. Parsing sends no request.
type Source struct {
	// Name identifies the source, without secrets.
	Name string
	// IgnoreManifests takes the shards as they are, with or without an index.
	IgnoreManifests bool

	stores *Stores
	log    *slog.Logger
	items  []string
	index  *Place // where manifests lie, if not beside the shards
}

// Parse expands a source. indexDir, unless empty, is where its manifests and indexes were put.
func Parse(ctx context.Context, stores *Stores, text, indexDir string) (*Source, error) {
	s := &Source{stores: stores, log: stores.Log}
	var names []string
	for _, part := range Split(text) {
		place, err := stores.Folder(ctx, part)
		items, expandErr := Expand(part)
		if expandErr != nil {
			return nil, expandErr
		}
		if err != nil { // the braces may be in the bucket or the host
			if place, err = stores.Folder(ctx, items[0]); err != nil {
				return nil, err
			}
		}
		if s.items = append(s.items, items...); len(s.items) > MaxPatternNames {
			return nil, errPatternTooLarge
		}
		names = append(names, place.identity(""))
	}
	s.Name = strings.Join(names, "::")
	if indexDir != "" {
		place, err := stores.Folder(ctx, indexDir)
		if err != nil {
			return nil, err
		}
		s.index = &place
	}
	return s, nil
}

func (s *Source) indexPlace(shards Place) Place {
	if s.index != nil {
		return *s.index
	}
	return shards
}

// note is a dataset as the cache keeps it.
type note struct {
	Format  int
	Dataset *Dataset
}

// Note describes the dataset for Source.FromNote. It holds no secret.
func (d *Dataset) Note() ([]byte, error) { return json.Marshal(note{1, d}) }

// FromNote returns the dataset that Resolve found earlier, without a request.
func (s *Source) FromNote(ctx context.Context, data []byte) (*Dataset, error) {
	var saved note
	damaged := errors.New("the cache's description of the dataset is damaged")
	if err := json.Unmarshal(data, &saved); err != nil || saved.Format != 1 || saved.Dataset == nil {
		return nil, damaged
	}
	for _, shard := range saved.Dataset.Shards {
		if shard == nil || shard.Item < 0 || shard.Item >= len(s.items) || shard.ClassList < 0 || shard.ClassList > len(saved.Dataset.ClassLists) ||
			(saved.Dataset.Indexed && shard.Validate() != nil) {
			return nil, damaged
		}
		var err error
		if shard.Place, _, err = s.stores.locate(ctx, s.items[shard.Item], !shard.InFolder); err != nil {
			return nil, err
		}
		if known, ok := shard.Place.Store.(remote); ok {
			known.Trust()
		}
		shard.Index = s.indexPlace(shard.Place)
	}
	s.restoreClasses(saved.Dataset)
	return saved.Dataset, nil
}

// restoreClasses joins a note's classes again. Older notes have only the first set's names.
func (s *Source) restoreClasses(d *Dataset) {
	if d.ClassLists == nil && d.Classes != nil {
		list := d.addList(d.Classes)
		for _, shard := range d.Shards {
			if first := d.Shards[0]; shard.Place == first.Place && catalog.SetOf(shard.Name) == catalog.SetOf(first.Name) {
				shard.ClassList = list
			} else {
				d.UnnamedClasses = shard.URL()
			}
		}
	}
	JoinClasses(s.log, d)
}
