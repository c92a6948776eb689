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
	archiveEndings = []string{"zip", "tar", "tgz", "tzst", "tbz2", "txz", "npy"}
	// sidecarEndings are those of the notes, counts and indexes that lie beside shards and tables.
	sidecarEndings = []string{"md", "txt", "json", "yaml", "yml", "py", "csv", "tsv", "idx", "index", "log", "md5", "sha256"}
)

func isTable(name string) bool { return slices.Contains(tableEndings, table.Ending(name)) }

// location is what the user named as the source.
type location struct {
	*intake
	given    string
	expanded []string
	// place and base are the first one's.
	place  dataset.Place
	base   string
	isFile bool
}

// kinds are the sources that pack reads. The first that fits is opened.
var kinds = []struct {
	fits func(location) bool
	open func(location) (source, error)
}{
	{func(l location) bool { return l.opts.From == Shards || l.opts.IndexDir != "" }, openShards},
	{func(l location) bool {
		return l.isFile && (l.opts.From == Rows || (l.opts.From == "" && isTable(l.base)))
	}, openRows},
	{func(l location) bool {
		return len(l.expanded) > 1 && (l.opts.From != "" || table.Ending(l.base) == "zip")
	}, refuseSeveral},
	{looksLikeShards, openShards},
	{func(l location) bool { return l.isFile }, openArchive},
}

// openSource tells what kind of source src is, and opens it. What fits no other kind is a folder.
func (in *intake) openSource(src string) (_ source, err error) {
	l := location{intake: in, given: src}
	if l.expanded, err = dataset.Expand(src); err != nil {
		return nil, err
	}
	if l.place, l.base, err = in.stores.File(in.ctx, l.expanded[0]); err != nil {
		return nil, err
	}
	in.name = l.place.URL(l.base)
	l.isFile = slices.Contains(slices.Concat(tableEndings, archiveEndings), table.Ending(l.base)) && !strings.HasSuffix(l.expanded[0], "/")
	if !l.place.IsRemote() {
		info, err := os.Stat(in.name)
		if err != nil {
			return nil, err
		}
		l.isFile = !info.IsDir()
	}
	for _, kind := range kinds {
		if kind.fits(l) {
			return kind.open(l)
		}
	}
	return openFolder(l)
}

func refuseSeveral(location) (source, error) {
	return nil, fmt.Errorf("%w: only shards and tables can be named several at a time (add more folders or archives with --append)", ErrOptions)
}

// looksLikeShards takes a single tar for a shard only if a manifest lists it. Otherwise it is an archive, whose files
// need not be in order.
func looksLikeShards(l location) bool {
	if len(l.expanded) == 1 && l.isFile && l.opts.From == "" {
		manifest, _ := l.place.Manifest(l.ctx, catalog.SetOf(l.base)) // a store that fails will do so again
		return slices.Contains(manifest.Files(), l.base)
	}
	return len(l.expanded) > 1 || (!l.isFile && strings.HasPrefix(l.name, "http"))
}

func openArchive(l location) (source, error) {
	in, name := l.intake, l.base
	content, err := in.open(l.place, name)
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

// openFolder lists a folder, and reads it as tables, shards or loose files.
func openFolder(l location) (source, error) {
	in, folder := l.intake, l.expanded[0]
	place, err := in.stores.Folder(in.ctx, folder)
	if err != nil {
		return nil, err
	}
	if in.isDestination(place) {
		return nil, fmt.Errorf("%s is both the source and the destination", in.name)
	}
	var files tree
	found := &listing{}
	if place.IsRemote() {
		files, err = in.listBucket(place, found)
	} else {
		files, err = in.listFolder(place, found)
	}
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
			tables[i] = strings.TrimRight(folder, "/") + "/" + tables[i]
		}
		return openRows(location{intake: in, expanded: tables})
	case in.opts.From == "" && nested >= 0:
		return nil, fmt.Errorf("%s has shards in folders, such as %s (name those folders, joined by ::, or pass --from files to make each tar a sample)", in.name, path.Dir(shards[nested]))
	case in.opts.From == "" && len(shards) > 0:
		if !found.leftOut[catalog.Dir] {
			in.guess("the folder's tars are shards, and its other files are left out (--from)")
		}
		return openShards(location{intake: in, given: folder})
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
