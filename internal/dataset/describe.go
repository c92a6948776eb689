package dataset

import (
	"fmt"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// describe fills in what holds for the dataset as a whole.
func (r *resolver) describe() error {
	type file struct {
		place Place
		name  string
	}
	d, seen, selected := &r.dataset, map[file]bool{}, map[*catalog.Manifest]int{}
	var unindexed []*Shard
	for _, shard := range d.Shards {
		if seen[file{shard.Place, shard.Name}] {
			return fmt.Errorf("%s: the source names it twice, which would repeat its samples (--weights repeats on purpose)", shard.URL())
		}
		seen[file{shard.Place, shard.Name}] = true
		if shard.Digest == "" {
			unindexed = append(unindexed, shard)
			continue
		}
		manifest := r.folders[shard.Place].manifests[catalog.SetOf(shard.Name)]
		if manifest == nil { // the prefetch service lists every set here, as a web folder cannot be listed
			manifest = r.folders[shard.Place].manifests[catalog.PackedSet]
		}
		if selected[manifest]++; manifest != nil && d.Classes == nil {
			d.Classes = manifest.Classes
		}
	}
	if d.Indexed = len(unindexed) == 0; !d.Indexed {
		r.partlyIndexed = len(unindexed) < len(d.Shards)
		for _, shard := range d.Shards {
			shard.Shard = catalog.Shard{Name: shard.Name}
		}
		return nil
	}
	d.Fields = map[string]int64{}
	counted := true
	for manifest, count := range selected {
		if counted = counted && manifest != nil && count == len(manifest.Shards); manifest != nil {
			d.ClassOrdered = d.ClassOrdered || manifest.ClassOrdered
			for field, samples := range manifest.Fields {
				d.Fields[field] += samples
			}
		}
	}
	for field := range d.Fields {
		if !counted {
			d.Fields[field] = 0
		}
	}
	return nil
}
