// Package kinds opens what pack reads: folders, buckets, archives, tables and shards. A new kind of source is a file
// with a source.Origin, and a case in Open.
package kinds

import (
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Open tells what kind of source src is, and opens it. What fits no other kind is a folder.
func Open(in *source.Intake, src string) (source.Origin, error) {
	expanded, err := in.Stores.Expand(in.Ctx, src, dataset.CheckOneSplit)
	if err != nil {
		return nil, err
	}
	place, name, err := in.Stores.File(in.Ctx, expanded[0])
	if err != nil {
		return nil, err
	}
	in.Name = place.URL(name)
	isFile := slices.Contains(slices.Concat(tableEndings, archiveEndings), table.Ending(name)) && !strings.HasSuffix(expanded[0], "/")
	if !place.IsRemote() {
		info, err := os.Stat(in.Name)
		if err != nil {
			return nil, err
		}
		isFile = !info.IsDir()
	}
	switch from, areSeveral := in.Opts.From, len(expanded) > 1; {
	case from == source.Shards || in.Opts.IndexDir != "":
		return openShards(in, src)
	case isFile && (from == source.Rows || (from == "" && isTable(name))):
		return openTables(in, src, expanded)
	case areSeveral && (from != "" || table.Ending(name) == "zip"):
		return nil, setting.Errorf("%w: only shards and tables can be named several at a time (add more folders or archives with {append})", source.ErrOptions)
	case areSeveral, !isFile && strings.HasPrefix(in.Name, "http"), isFile && from == "" && isListedShard(in, place, name):
		return openShards(in, src)
	case isFile:
		return openArchive(in, place, name)
	}
	return openFolder(in, expanded[0])
}

// isListedShard takes a single tar for a shard only if a manifest lists it. Otherwise it is an archive, whose files
// need not be in order.
func isListedShard(in *source.Intake, place dataset.Place, name string) bool {
	manifest, _ := place.Manifest(in.Ctx, catalog.SetOf(name)) // a store that fails will do so again
	return slices.Contains(manifest.Files(), name)
}

func openArchive(in *source.Intake, place dataset.Place, name string) (source.Origin, error) {
	content, err := in.Open(place, name)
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
func openFolder(in *source.Intake, folder string) (source.Origin, error) {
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
	if len(tables) > 0 && !slices.ContainsFunc(tables, func(name string) bool { return table.Ending(name) != "json" }) && !hasSeveralValues(in, place, tables[0]) {
		tables = nil // each is a sample's own
	}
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
		return openTables(in, folder, tables)
	case in.Opts.From == "" && nested >= 0:
		return nil, setting.Errorf("%s has shards in folders, such as %s (name those folders, joined by ::, or pass {from files} to make each tar a sample)", in.Name, path.Dir(shards[nested]))
	case in.Opts.From == "" && len(shards) > 0:
		if !found.leftOut[catalog.Dir] {
			in.Guess("the folder's tars are shards, and its other files are left out ({from})")
		}
		return openShards(in, folder)
	}
	in.Tree, in.IsRemote = files, place.IsRemote()
	if i := slices.IndexFunc(found.files, func(f filename.File) bool { return strings.HasSuffix(f.Path, ".tar") }); i >= 0 && in.Opts.From == "" {
		in.Warn("tars such as %q lie among other files, so each is packed whole as a field ({from shards} reads the samples in them)", found.files[i].Path)
	}
	found.forget(relative(in, place, in.Opts.Labels), relative(in, place, in.Opts.ClassesFrom))
	return openFiles(in, found)
}

// hasSeveralValues tells compressed JSON Lines from one document. A failure comes again when the file is read.
func hasSeveralValues(in *source.Intake, place dataset.Place, name string) bool {
	content, err := in.Open(place, name)
	if err != nil {
		return false
	}
	defer content.Close()
	inflated, _, err := compressed.NewReader(io.NewSectionReader(content, 0, content.Size()))
	if err != nil {
		return false
	}
	defer inflated.Close()
	lines := 0
	_ = table.EachLine(inflated, 0, func(line table.Line) error {
		lines++
		if lines == 1 && new(table.Row).ParseLine(line) == nil {
			return nil
		}
		return io.EOF
	})
	return lines == 2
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
