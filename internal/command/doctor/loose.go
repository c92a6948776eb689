package doctor

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

const maxLooseFiles = 5000

// examineLooseFiles is for a source without shards. It returns noShards if there are no other files either.
func (e *exam) examineLooseFiles(ctx context.Context, stores *dataset.Stores, noShards error) error {
	place, err := stores.Folder(ctx, e.source)
	if err != nil {
		return noShards
	}
	var names []string
	bytes, stems := int64(0), map[string]bool{}
	err = walk(ctx, place, func(file store.Object) bool {
		if file.Size > 0 && !strings.HasPrefix(file.Name, ".") && !strings.Contains(file.Name, "/.") {
			names, bytes = append(names, file.Name), bytes+file.Size
			stems[strings.TrimSuffix(file.Name, path.Ext(file.Name))] = true
		}
		return len(names) < maxLooseFiles && !catalog.IsShardName(file.Name)
	})
	if err != nil || bytes == 0 || catalog.IsShardName(names[len(names)-1]) { // the shards are in a folder below
		return noShards
	}
	e.Source, e.Store.LooseFiles = place.URL(""), true
	e.local.fetchedBytes = float64(bytes) / float64(len(stems))
	if err := e.measureRoundTrip(ctx, place, names[0]); err != nil {
		return err
	}
	connections := cmp.Or(e.Reader.Connections, defaultConnections)
	if e.Store.Rate, err = measureReadRate(ctx, connections, e.time(trialShare), func() request {
		return request{place: place, name: names[rand.IntN(len(names))]}
	}); err != nil {
		return err
	}
	note := fmt.Sprintf("%s/s with %s at once, a file each", bytesText(e.Store.Rate), plural(connections, "read"))
	e.Stages = []Stage{{Name: storeStage, Kind: e.storeKind(), Ceiling: e.Store.Rate / e.local.fetchedBytes, Counts: true, Note: note}}
	for _, name := range []string{cacheStage, decompressStage, decodeStage, transferStage} {
		e.Stages = append(e.Stages, Stage{Name: name, Kind: stageKinds[name], Note: "not measured before the files are packed"})
	}
	e.decide()
	// A request then carries many samples, for as long as the link has room.
	packed := e.stage(storeStage).Ceiling * max(1, requestBytes*float64(len(names))/float64(bytes))
	e.addAdvice(Advice{Text: "Pack the files into shards, which the reader needs, and run the doctor on those.", Command: e.Command("pack", "DEST"), AtMost: true}, ceilings{storeStage: packed})
	return nil
}

// walk visits the files under a place, by their names within it, until visit returns false.
func walk(ctx context.Context, place dataset.Place, visit func(store.Object) bool) error {
	if !place.IsRemote() {
		folder := os.DirFS(place.URL(""))
		return fs.WalkDir(folder, ".", func(name string, _ fs.DirEntry, _ error) error {
			if info, err := fs.Stat(folder, name); err == nil && info.Mode().IsRegular() && !visit(store.Object{Name: name, Size: info.Size()}) {
				return fs.SkipAll
			}
			return ctx.Err()
		})
	}
	for object, err := range place.Tree(ctx) {
		object.Name = strings.TrimPrefix(object.Name, place.Dir+"/")
		if err != nil || !visit(object) {
			return err
		}
	}
	return nil
}
