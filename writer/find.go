package writer

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/source/table"
)

var (
	tableEndings   = []string{"jsonl", "ndjson", "parquet", "json", "csv", "tsv"}
	archiveEndings = []string{"zip", "tar", "tgz", "tzst", "tbz2", "txz"}
	// sidecarEndings are those of the notes, counts and indexes that lie beside shards and tables.
	sidecarEndings = []string{"md", "txt", "json", "yaml", "yml", "py", "csv", "tsv", "idx", "index", "log", "md5", "sha256"}
)

func isTable(name string) bool { return slices.Contains(tableEndings, table.Ending(name)) }

// find tells what kind of source a location is, and opens it.
func (in *intake) find(src string) (source, error) {
	locations, err := dataset.Expand(src)
	if err != nil {
		return nil, err
	}
	first, from := locations[0], in.opts.From
	place, base, err := in.stores.File(in.ctx, first)
	if err != nil {
		return nil, err
	}
	in.name = place.URL(base)
	isFile := isTable(base) || slices.Contains(archiveEndings, table.Ending(base)) || table.Ending(base) == "npy"
	if isFile = isFile && !strings.HasSuffix(first, "/"); !place.IsRemote() {
		info, err := os.Stat(in.name)
		if err != nil {
			return nil, err
		}
		isFile = !info.IsDir()
	}
	switch {
	case from == Shards || in.opts.IndexDir != "":
		return in.openShards(src)
	case isFile && (from == Rows || (from == "" && isTable(base))):
		return in.openRows(locations)
	case len(locations) > 1 && (from != "" || table.Ending(base) == "zip"):
		return nil, fmt.Errorf("%w: only shards and tables can be named several at a time (add more folders or archives with --append)", ErrOptions)
	case len(locations) > 1, !isFile && strings.HasPrefix(in.name, "http"), isFile && from == "" && in.isListed(place, base):
		return in.openShards(src)
	case isFile:
		return in.openArchive(place, base)
	}
	return in.findInFolder(first)
}

// isListed tells a shard from an archive. Without a manifest's word a tar is taken for an archive, whose files need
// not be in order.
func (in *intake) isListed(place dataset.Place, name string) bool {
	manifest, _ := place.Manifest(in.ctx, catalog.SetOf(name)) // a store that fails will do so again
	return slices.Contains(manifest.Files(), name)
}

func (in *intake) openArchive(place dataset.Place, name string) (source, error) {
	content, err := in.open(place, name)
	if err != nil {
		return nil, err
	}
	in.closers, in.version = append(in.closers, content), content.version
	found := &listing{isArchive: true}
	magic := make([]byte, 4)
	_, _ = content.ReadAt(magic, 0) // a failure comes again
	switch {
	case table.Ending(name) == "npy":
		in.files = &tarTree{content}
		found.add(file{path: name, size: content.Size()})
	case table.Ending(name) == "zip" || string(magic) == "PK\x03\x04":
		in.files, err = in.listZip(content, found)
	default:
		in.files, err = in.listTar(content, found)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", in.name, err)
	}
	return in.openFiles(found)
}

func (in *intake) findInFolder(location string) (source, error) {
	place, err := in.stores.Folder(in.ctx, location)
	if err != nil {
		return nil, err
	}
	if in.isDestination(place) {
		return nil, fmt.Errorf("%s is both the source and the destination", in.name)
	}
	found, list := &listing{}, in.listFolder
	if place.IsRemote() {
		list = in.listBucket
	}
	files, err := list(place, found)
	if err != nil {
		return nil, err
	}
	shards, tables := found.containers()
	switch nested := slices.IndexFunc(shards, func(name string) bool { return strings.Contains(name, "/") }); {
	case in.opts.From == Rows:
		tables = found.paths(isTable)
		fallthrough
	case in.opts.From == "" && len(tables) > 0 && in.opts.Labels == "":
		if in.opts.From == "" {
			in.guess("each row of the folder's tables is a sample, and its other files are left out (--from)")
		}
		for i := range tables {
			tables[i] = strings.TrimRight(location, "/") + "/" + tables[i]
		}
		return in.openRows(tables)
	case in.opts.From == "" && nested >= 0:
		return nil, fmt.Errorf("%s has shards in folders, such as %s (name those folders, joined by ::, or pass --from files to make each tar a sample)", in.name, path.Dir(shards[nested]))
	case in.opts.From == "" && len(shards) > 0:
		if !found.leftOut[catalog.Dir] {
			in.guess("the folder's tars are shards, and its other files are left out (--from)")
		}
		return in.openShards(location)
	}
	if in.files = files; in.opts.From == "" {
		in.warnOfContainers(found)
	}
	found.forget(in.relative(place, in.opts.Labels), in.relative(place, in.opts.ClassesFrom))
	return in.openFiles(found)
}

func (in *intake) warnOfContainers(found *listing) {
	if i := slices.IndexFunc(found.files, func(f namedFile) bool { return strings.HasSuffix(f.path, ".tar") }); i >= 0 {
		in.warn("tars such as %q lie among other files, so each is packed whole as a field (--from shards reads the samples in them)", found.files[i].path)
	}
}

// containers returns the shards, or else the tables, where a folder holds those and a few sidecars alone, or where it
// has a manifest.
func (l *listing) containers() (shards, tables []string) {
	const sidecarsEach, notes = 3, 8
	if l.leftOut[catalog.Dir] {
		if shards = l.paths(func(name string) bool { return !strings.Contains(name, "/") && catalog.IsShardName(name) }); shards != nil {
			return shards, nil
		}
	}
	sidecars := 0
	for _, f := range l.files {
		switch ending := table.Ending(f.path); {
		case slices.Contains(sidecarEndings, ending):
			if sidecars++; sidecars > len(l.files)*sidecarsEach/(sidecarsEach+1)+notes {
				return nil, nil
			}
		case isTable(f.path):
			tables = append(tables, f.path)
		case catalog.IsShardName(f.path):
			shards = append(shards, f.path)
		default:
			return nil, nil
		}
	}
	if len(shards) > 0 || sidecars > notes {
		return shards, nil
	}
	return nil, slices.Sorted(slices.Values(tables))
}

func (in *intake) isDestination(place dataset.Place) bool {
	if place.IsRemote() || in.destination.IsRemote() {
		return place == in.destination
	}
	source, _ := os.Stat(place.URL(""))
	destination, _ := os.Stat(in.destination.URL(""))
	return os.SameFile(source, destination)
}

// relative is a location's path under a folder, or "" if it lies elsewhere.
func (in *intake) relative(folder dataset.Place, location string) string {
	place, name, err := in.stores.File(in.ctx, location)
	if err != nil {
		return ""
	}
	return pathUnder(folder, place.URL(name))
}

func pathUnder(folder dataset.Place, url string) string {
	if rest, isUnder := strings.CutPrefix(url, strings.TrimSuffix(folder.URL(""), "/")+"/"); isUnder {
		return rest
	}
	return ""
}
