package hint

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/fetch"
)

// file is a shard, its index, its columns or a manifest. Requests are looked up among these, so no other name reaches a store.
type file struct {
	shard    *dataset.Shard
	isIndex  bool
	manifest []byte
	// columns, unless empty, names a file of columns. Those may change, so its store is asked each time.
	columns, storedVersion string
	size                   int64
	// version depends on the content alone, so that a client can go on across a restart exactly when that is right.
	version string
}

// servedFiles is the dataset as clients see it.
type servedFiles struct {
	dataset fetch.Dataset
	files   map[string]file // by path
}

// listFiles fills in the files, and returns their folders: the root for one source, or else one named after each.
func (s *servedFiles) listFiles(ctx context.Context) (folders []string, err error) {
	var places []dataset.Place
	shardsIn, namesakes := map[dataset.Place][]*dataset.Shard{}, map[string]int{}
	for _, shard := range s.dataset.Shards {
		if shard.Size < 0 {
			return nil, fmt.Errorf("%s: its server does not tell its size, so it cannot be served in ranges", shard.URL())
		}
		if shardsIn[shard.Place] == nil {
			places = append(places, shard.Place)
		}
		shardsIn[shard.Place] = append(shardsIn[shard.Place], shard)
		if first := shardsIn[shard.Place][0]; shard.ClassList != first.ClassList {
			return nil, fmt.Errorf("%s and %s number their classes differently, and a served folder has one manifest (serve each set by itself, or join them with shardctl pack SRC DEST)", first.URL(), shard.Name)
		}
		namesakes[shard.Name]++
	}
	s.files = map[string]file{}
	for _, place := range places {
		folder := ""
		if len(places) > 1 {
			folder = nameFolder(place, folders)
		}
		folders = append(folders, folder)
		for _, shard := range shardsIn[place] {
			described := file{shard: shard, size: shard.Size, version: shard.ID()}
			s.files[folder+shard.Name] = described
			if namesakes[shard.Name] == 1 {
				s.files[shard.Name] = described
			}
			if s.dataset.Indexed {
				s.files[folder+shard.IndexName()] = file{shard: shard, isIndex: true, size: shard.IndexSize, version: shard.Digest}
				for _, name := range []string{shard.ColumnsName(), shard.AddedColumnsName(), columns.AddingName} {
					s.files[folder+name] = file{shard: shard, columns: name}
				}
			}
		}
		if s.dataset.Indexed {
			if err := s.addManifests(ctx, folder, shardsIn[place]); err != nil {
				return nil, err
			}
		}
	}
	return folders, nil
}

func nameFolder(place dataset.Place, taken []string) string {
	base := strings.Trim(path.Base(place.URL("")), "./")
	if unescaped, err := url.PathUnescape(base); err == nil && !strings.ContainsAny(unescaped, "/.") {
		base = unescaped
	}
	name := base + "/"
	for n := 2; name == "/" || slices.Contains(taken, name); n++ {
		name = fmt.Sprintf("%s-%d/", base, n)
	}
	return name
}

// addManifests adds one for each set. Readers cannot list a web folder, so the manifest that they ask for has all sets.
func (s *servedFiles) addManifests(ctx context.Context, folder string, shards []*dataset.Shard) error {
	sets := map[string][]*dataset.Shard{}
	for _, shard := range shards {
		sets[catalog.SetOf(shard.Name)] = append(sets[catalog.SetOf(shard.Name)], shard)
	}
	sets[catalog.PackedSet] = shards
	for set, members := range sets {
		data, err := s.manifestOf(ctx, members).Encode()
		if err != nil {
			return err
		}
		s.files[folder+catalog.ManifestName(set)] = file{manifest: data, size: int64(len(data)), version: fmt.Sprintf("%x", sha256.Sum256(data))}
	}
	return ctx.Err()
}

// manifestOf lists exactly the shards that are served, as they were when the service started.
func (s *servedFiles) manifestOf(ctx context.Context, shards []*dataset.Shard) *catalog.Manifest {
	d, listed := s.dataset, make([]catalog.Shard, len(shards))
	for i, shard := range shards {
		listed[i] = shard.Shard
	}
	classes := d.StoredClasses(shards[0]) // and not the joined ones, since shards are served as they are stored
	if len(shards) == len(d.Shards) {
		return &catalog.Manifest{Fields: d.Fields, Classes: classes, ClassOrdered: d.ClassOrdered, Shards: listed}
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second) // staged shards are served without their store
	defer cancel()
	manifest, _ := shards[0].Index.Manifest(ctx, catalog.SetOf(shards[0].Name))
	if manifest == nil || manifest.Unfinished != nil {
		return &catalog.Manifest{Classes: classes, Shards: listed}
	}
	manifest.Classes = classes
	if !slices.Equal(manifest.Shards, listed) {
		manifest.Shards, manifest.Fields = listed, maps.Clone(d.Fields)
		for field := range manifest.Fields {
			manifest.Fields[field] = 0 // not counted
		}
	}
	return manifest
}

func folderURLs(address net.Addr, folders []string) (urls []string) {
	host, port, _ := net.SplitHostPort(address.String())
	if name, err := os.Hostname(); err == nil && net.ParseIP(host).IsUnspecified() {
		host = name
	}
	for _, folder := range folders {
		urls = append(urls, (&url.URL{Scheme: "http", Host: net.JoinHostPort(host, port), Path: "/" + folder}).String())
	}
	return urls
}

func (s *servedFiles) shardNamed(name string) *dataset.Shard {
	if found := s.files[name]; !found.isIndex && found.columns == "" {
		return found.shard
	}
	return nil
}
