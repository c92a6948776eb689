// Package kinds opens what pack reads: folders, buckets, archives, tables and shards. A new kind of source is a file
// with a source.Origin, and a line in the table kinds.
package kinds

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/sys/setting"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
)

// kinds are the sources that pack reads. The first that fits is opened.
var kinds = []struct {
	fits func(location) bool
	open func(location) (source.Origin, error)
}{
	{func(l location) bool { return l.Opts.From == source.Shards || l.Opts.IndexDir != "" }, openShards},
	{looksLikeRows, openRows},
	{isSeveralOthers, refuseSeveral},
	{looksLikeShards, openShards},
	{func(l location) bool { return l.isFile }, openArchive},
}

// Open tells what kind of source src is, and opens it. What fits no other kind is a folder.
func Open(in *source.Intake, src string) (_ source.Origin, err error) {
	l := location{Intake: in, given: src}
	if l.expanded, err = in.Stores.Expand(in.Ctx, src, dataset.CheckOneSplit); err != nil {
		return nil, err
	}
	if l.place, l.base, err = in.Stores.File(in.Ctx, l.expanded[0]); err != nil {
		return nil, err
	}
	in.Name = l.place.URL(l.base)
	l.isFile = slices.Contains(slices.Concat(tableEndings, archiveEndings), table.Ending(l.base)) && !strings.HasSuffix(l.expanded[0], "/")
	if !l.place.IsRemote() {
		info, err := os.Stat(in.Name)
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

func looksLikeRows(l location) bool {
	return l.isFile && (l.Opts.From == source.Rows || (l.Opts.From == "" && isTable(l.base)))
}

func isSeveralOthers(l location) bool {
	return len(l.expanded) > 1 && (l.Opts.From != "" || table.Ending(l.base) == "zip")
}

func refuseSeveral(location) (source.Origin, error) {
	return nil, setting.Errorf("%w: only shards and tables can be named several at a time (add more folders or archives with {append})", source.ErrOptions)
}

// looksLikeShards takes a single tar for a shard only if a manifest lists it. Otherwise it is an archive, whose files
// need not be in order.
func looksLikeShards(l location) bool {
	if len(l.expanded) == 1 && l.isFile && l.Opts.From == "" {
		manifest, _ := l.place.Manifest(l.Ctx, catalog.SetOf(l.base)) // a store that fails will do so again
		return slices.Contains(manifest.Files(), l.base)
	}
	return len(l.expanded) > 1 || (!l.isFile && strings.HasPrefix(l.Name, "http"))
}

func openArchive(l location) (source.Origin, error) {
	in, name := l.Intake, l.base
	content, err := in.Open(l.place, name)
	if err != nil {
		return nil, err
	}
	in.Closers, in.Version = append(in.Closers, content), content.Version
	found := newListing()
	found.isArchive = true
	magic := make([]byte, 4)
	_, _ = content.ReadAt(magic, 0) // a failure comes again
	switch {
	case table.Ending(name) == "npy":
		in.Tree = &tarTree{content}
		found.add(source.File{Path: name, Size: content.Size()})
	case table.Ending(name) == "zip" || string(magic) == "PK\x03\x04":
		in.Tree, err = listZip(in, content, found)
	default:
		in.Tree, err = listTar(in, content, found)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", in.Name, err)
	}
	return openFiles(in, found)
}

// openFolder lists a folder, and reads it as tables, shards or loose files.
func openFolder(l location) (source.Origin, error) {
	in, folder := l.Intake, l.expanded[0]
	place, err := in.Stores.Folder(in.Ctx, folder)
	if err != nil {
		return nil, err
	}
	if isDestination(in, place) {
		return nil, fmt.Errorf("%s is both the source and the destination", in.Name)
	}
	var files source.Tree
	found := newListing()
	if place.IsRemote() {
		files, err = listBucket(in, place, found)
	} else {
		files, err = listFolder(in, place, found)
	}
	if err != nil {
		return nil, err
	}
	shards, tables := found.containers()
	switch nested := slices.IndexFunc(shards, func(name string) bool { return strings.Contains(name, "/") }); {
	case in.Opts.From == source.Rows:
		tables = found.paths(isTable)
		fallthrough
	case in.Opts.From == "" && len(tables) > 0 && in.Opts.Labels == "":
		if err := dataset.CheckOneSplit(place.URL(""), tables); err != nil {
			return nil, err
		}
		if in.Opts.From == "" {
			in.Guess("each row of the folder's tables is a sample, and its other files are left out ({from})")
		}
		for i := range tables {
			tables[i] = strings.TrimRight(folder, "/") + "/" + tables[i]
		}
		return openRows(location{Intake: in, expanded: tables})
	case in.Opts.From == "" && nested >= 0:
		return nil, setting.Errorf("%s has shards in folders, such as %s (name those folders, joined by ::, or pass {from files} to make each tar a sample)", in.Name, path.Dir(shards[nested]))
	case in.Opts.From == "" && len(shards) > 0:
		if !found.leftOut[catalog.Dir] {
			in.Guess("the folder's tars are shards, and its other files are left out ({from})")
		}
		return openShards(location{Intake: in, given: folder})
	}
	in.Tree, in.IsRemote = files, place.IsRemote()
	if in.Opts.From == "" {
		warnOfContainers(in, found)
	}
	found.forget(relative(in, place, in.Opts.Labels), relative(in, place, in.Opts.ClassesFrom))
	return openFiles(in, found)
}

func warnOfContainers(in *source.Intake, found *listing) {
	if i := slices.IndexFunc(found.files, func(f filename.File) bool { return strings.HasSuffix(f.Path, ".tar") }); i >= 0 {
		in.Warn("tars such as %q lie among other files, so each is packed whole as a field ({from shards} reads the samples in them)", found.files[i].Path)
	}
}

// containers returns the folder's shards, or else its tables. It returns neither if the folder also holds other files
// than a few notes and indexes, unless it has a manifest.
func (l *listing) containers() (shards, tables []string) {
	const sidecarsEach, notes = 3, 8
	if l.leftOut[catalog.Dir] {
		shards = l.paths(func(name string) bool { return !strings.Contains(name, "/") && catalog.IsShardName(name) })
		if shards != nil {
			return shards, nil
		}
	}
	sidecars := 0
	for _, f := range l.files {
		switch {
		case dataset.IsSidecar(f.Path):
			sidecars++
			if sidecars > len(l.files)*sidecarsEach/(sidecarsEach+1)+notes {
				return nil, nil
			}
		case isTable(f.Path):
			tables = append(tables, f.Path)
		case catalog.IsShardName(f.Path):
			shards = append(shards, f.Path)
		default:
			return nil, nil
		}
	}
	if len(shards) > 0 || sidecars > notes {
		return shards, nil
	}
	return nil, slices.Sorted(slices.Values(tables))
}
