package dataset

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// Source is a parsed source. Parsing sends no request.
type Source struct {
	// Name identifies the source, without secrets.
	Name string
	// IgnoreManifests takes the shards as they are, with or without an index.
	IgnoreManifests bool
	// IgnoreFooters takes Parquet files for ones without an index.
	IgnoreFooters bool

	stores  *Stores
	log     *slog.Logger
	items   []string
	ends    []int           // of the items of each part of "a::b"
	index   *Place          // where manifests lie, if not beside the shards
	keeping map[Place]Place // the folders whose indexes are being written to the cache, and where
}

// Parse expands a source. indexDir, unless empty, is where its manifests and indexes were put.
func Parse(ctx context.Context, stores *Stores, text, indexDir string) (*Source, error) {
	s := &Source{stores: stores, log: stores.Log, keeping: map[Place]Place{}}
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
		s.items = append(s.items, items...)
		if len(s.items) > MaxPatternNames {
			return nil, errPatternTooLarge
		}
		names, s.ends = append(names, place.identity("")), append(s.ends, len(s.items))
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

// PartOf returns the place in "a::b" of the part that names a shard, and the number of parts.
func (s *Source) PartOf(shard *Shard) (place, count int) {
	place, _ = slices.BinarySearch(s.ends, shard.Item+1)
	return place, len(s.ends)
}

func (s *Source) indexPlace(shards Place) Place {
	if s.index != nil {
		return *s.index
	}
	return cmp.Or(s.keeping[shards], shards)
}

// note is a dataset as the cache keeps it.
type note struct {
	Format  int
	Dataset *Dataset
}

// Note describes the dataset for Source.FromNote. It holds no secret.
func (d *Dataset) Note() ([]byte, error) { return json.Marshal(note{1, d}) }

// HasStagedColumns reports whether a note lists any.
func HasStagedColumns(data []byte) bool {
	var saved note
	return json.Unmarshal(data, &saved) == nil && saved.Dataset != nil &&
		slices.ContainsFunc(saved.Dataset.Shards, func(shard *Shard) bool { return shard != nil && shard.StagedColumns != nil })
}

// FromNote returns the dataset that Resolve found earlier, without a request.
func (s *Source) FromNote(ctx context.Context, data []byte) (*Dataset, error) {
	var saved note
	damaged := errors.New("the cache's description of the dataset is damaged")
	if err := json.Unmarshal(data, &saved); err != nil || saved.Format != 1 || saved.Dataset == nil {
		return nil, damaged
	}
	for _, shard := range saved.Dataset.Shards {
		if shard == nil || shard.Item < 0 || shard.Item >= len(s.items) || shard.ClassList < 0 || shard.ClassList > len(saved.Dataset.ClassLists) ||
			(saved.Dataset.Indexed && !catalog.IsParquetName(shard.Name) && shard.Validate() != nil) {
			return nil, damaged
		}
		var err error
		location, isFile := s.items[shard.Item], !shard.InFolder
		if pattern, ok := parseWildcards(location); ok {
			location, isFile = pattern.base, false
		}
		if shard.Place, _, err = s.stores.locate(ctx, location, isFile); err != nil {
			return nil, err
		}
		shard.Place, shard.IsFromNote = shard.Place.below(shard.Below), true
		if known, ok := shard.Place.Store.(remote); ok {
			known.Trust()
		}
		shard.Index = s.indexPlace(shard.Place)
		if (shard.IsKept || shard.IsTable()) && s.index == nil {
			kept, _ := s.stores.findKept(ctx, shard.Place)
			shard.Index = cmp.Or(kept, shard.Index)
		}
	}
	s.restoreClasses(saved.Dataset)
	return saved.Dataset, nil
}

// restoreClasses joins a note's classes again. Older notes have only the first set's names.
func (s *Source) restoreClasses(d *Dataset) {
	if d.ClassLists == nil && d.Classes != nil {
		list, unknown := d.addList(d.Classes), ""
		for _, shard := range d.Shards {
			if first := d.Shards[0]; shard.Place == first.Place && catalog.SetOf(shard.Name) == catalog.SetOf(first.Name) {
				shard.ClassList = list
			} else {
				unknown = shard.URL()
			}
		}
		if unknown != "" {
			s.log.Warn(fmt.Sprintf("the cache has no names for the classes of %s, so its numbers are kept (shardctl sync mends that)", unknown))
		}
	}
	JoinClasses(d)
}
