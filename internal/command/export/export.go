// Package export writes the count and index files that other loaders want, from a dataset's own indexes.
package export

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

var formats = map[string]func(*exporter, context.Context) error{
	"wids": (*exporter).wids, "open_clip": (*exporter).openCLIP, "timm": (*exporter).timm, "dali": (*exporter).dali,
}

// Formats names the tools that can be written for.
func Formats() []string { return slices.Sorted(maps.Keys(formats)) }

type exporter struct {
	shards  []*dataset.Shard
	log     *slog.Logger
	written []string
}

// Write writes one of Formats where an indexed dataset's manifest lies, and returns the URLs of the files.
func Write(ctx context.Context, d *dataset.Dataset, format string, log *slog.Logger) ([]string, error) {
	if d.HasTables() {
		return nil, fmt.Errorf("%s reads tars, and not tables (shardctl pack SRC DEST makes them)", format)
	}
	x := &exporter{shards: d.Shards, log: log}
	err := formats[format](x, ctx)
	if errors.Is(err, store.ErrUnsupported) {
		err = fmt.Errorf("%w (write to a folder with --out DIR)", err)
	}
	return x.written, err
}

// refuseCompression fails for the first shard that is compressed, for a tool that reads only plain ones.
func (x *exporter) refuseCompression(tool string) error {
	for _, shard := range x.shards {
		if shard.Compression == catalog.Gzip || shard.Compression == catalog.Zstd {
			return fmt.Errorf("%s: %s cannot read a shard compressed with %s (shardctl pack SRC DEST --compress none makes a plain copy)", shard.URL(), tool, shard.Compression)
		}
	}
	return nil
}

// refuseRenumbering fails where one list would mix shards whose stored numbers stand for different classes.
func (x *exporter) refuseRenumbering(tool string) error {
	if i := slices.IndexFunc(x.shards, (*dataset.Shard).IsRenumbered); i >= 0 {
		return fmt.Errorf("%s numbers its classes differently from the shards before it, and %s would read the numbers as they are stored (pack it with --classes-from, or join the datasets with shardctl pack SRC DEST)", x.shards[i].URL(), tool)
	}
	return nil
}

// byFolder groups the shards by where their files go, in the source's order.
func (x *exporter) byFolder() (groups [][]*dataset.Shard) {
	numbers := map[dataset.Place]int{}
	for _, shard := range x.shards {
		n, known := numbers[shard.Index]
		if !known {
			n, numbers[shard.Index], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[n] = append(groups[n], shard)
	}
	return groups
}

// object is a JSON object whose other members are kept as they are.
type object map[string]json.RawMessage

func (o object) set(name string, value any) (err error) {
	o[name], err = json.Marshal(value)
	return err
}

// update changes a JSON file that may describe other shards of the folder too.
func (x *exporter) update(ctx context.Context, place dataset.Place, name string, change func(object) error) error {
	var content object
	data, err := place.Read(ctx, name, catalog.MaxManifestBytes)
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &content)
	}
	if content == nil {
		content = object{}
	}
	if err == nil || errors.Is(err, store.ErrNotFound) {
		err = change(content)
	}
	if err != nil {
		return fmt.Errorf("%s cannot be added to, and is left as it is: %w", place.URL(name), err)
	}
	return x.putJSON(ctx, place, name, content)
}

func (x *exporter) putJSON(ctx context.Context, place dataset.Place, name string, value any) error {
	data, err := json.MarshalIndent(value, "", " ")
	if err == nil {
		err = place.Put(ctx, name, append(data, '\n'))
	}
	if err != nil {
		return err
	}
	x.written = append(x.written, place.URL(name))
	if _, err := place.Store.Stat(ctx, place.Path("00000_stats.json")); err == nil {
		x.log.Warn(fmt.Sprintf("img2dataset fails on other JSON files in its folder, so move %s away before running it there again", place.URL(name)))
	}
	return nil
}

// visitSamples calls visit with each of a shard's samples, and the place in the tar that its offsets count from.
func visitSamples(ctx context.Context, shard *dataset.Shard, visit func(sample catalog.Sample, base int64)) error {
	index, err := shard.Index.Read(ctx, shard.IndexName(), shard.IndexSize)
	if err == nil {
		err = shard.Tables(index, func(chunk catalog.Chunk, table *catalog.Table) error {
			for _, sample := range table.Samples() {
				visit(sample, chunk.Offset)
			}
			return nil
		})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", shard.Index.URL(shard.IndexName()), err)
	}
	return nil
}
