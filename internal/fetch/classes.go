package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// ReadClasses returns the classes of a dataset, or those of a file with one on each line.
func (f *Fetcher) ReadClasses(ctx context.Context, location string, decoder text.Decoder) ([]string, error) {
	place, name, err := f.stores.File(ctx, strings.TrimRight(location, "/"))
	if err != nil {
		return nil, err
	}
	folder, err := f.stores.Folder(ctx, location)
	if err != nil {
		return nil, err
	}
	var names []string
	if manifest, _ := folder.Manifest(ctx, catalog.PackedSet); manifest != nil { // a failure comes again
		names = manifest.Classes
	} else if data, isFile := readNames(ctx, place, name); isFile {
		names, err = decoder.List(data)
	} else if d, openErr := f.Open(ctx, location); openErr == nil {
		names = d.Classes
	} else {
		err = fmt.Errorf("neither a dataset nor a file of names: %w", openErr)
	}
	if len(names) == 0 {
		return nil, setting.Errorf("{classes-from} %s: %w", place.URL(name), cmp.Or(err, errors.New("it names no classes")))
	}
	return names, err
}

func readNames(ctx context.Context, place dataset.Place, name string) (data []byte, isFile bool) {
	if catalog.IsParquetName(name) || catalog.IsShardName(name) {
		return nil, false
	}
	data, err := place.Read(ctx, name, catalog.MaxManifestBytes)
	return data, err == nil
}
