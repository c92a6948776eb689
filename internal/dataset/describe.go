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
		} else {
			selected[r.manifestOf(shard)]++
		}
	}
	if !r.IgnoreManifests {
		r.describeClasses()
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

// manifestOf returns the manifest of a shard's set, or nil.
func (r *resolver) manifestOf(shard *Shard) *catalog.Manifest {
	manifests := r.folders[shard.Place].manifests
	if manifest := manifests[catalog.SetOf(shard.Name)]; manifest != nil || shard.Digest == "" {
		return manifest
	}
	return manifests[catalog.PackedSet] // the prefetch service lists every set here, as a web folder cannot be listed
}

func (r *resolver) describeClasses() {
	d, lists := &r.dataset, map[*catalog.Manifest]int{}
	for _, shard := range d.Shards {
		manifest := r.manifestOf(shard)
		if _, known := lists[manifest]; !known {
			var names []string
			mayHaveClasses := true
			if manifest != nil {
				names = manifest.Classes
				_, mayHaveClasses = manifest.Fields[ClassField]
			}
			if lists[manifest] = d.addList(names); len(names) == 0 && mayHaveClasses {
				d.UnnamedClasses = shard.URL()
			}
		}
		shard.ClassList = lists[manifest]
	}
	JoinClasses(r.log, d)
}
