package fetch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/tarshard"
)

// triesForParquet is how often damaged bytes are fetched, since the damage may be the link's. Each try may cost a row group.
const triesForParquet = 3

// openFooters reads those of a dataset's Parquet files, several at once.
func (f *Fetcher) openFooters(ctx context.Context, d Dataset) error {
	const atOnce, patience = 64, 10 * time.Second
	files := slices.DeleteFunc(slices.Clone(d.Shards), func(shard *dataset.Shard) bool { return !catalog.IsParquetName(shard.Name) })
	if len(files) == 0 {
		return nil
	}
	var mu sync.Mutex
	var done atomic.Int64
	defer time.AfterFunc(patience, func() {
		f.config.Log.Info(fmt.Sprintf("%d of the %d footers of %s have been read so far", done.Load(), len(files), d.Source.Name))
	}).Stop()
	schemas := make(map[*dataset.Shard]*table.Schema, len(files))
	err := routine.Each(ctx, atOnce, files, func(ctx context.Context, _ int, shard *dataset.Shard) error {
		footer, err := f.Footer(ctx, shard)
		if err != nil {
			return err
		}
		if err := shard.SetFooter(footer, f); err != nil {
			return fmt.Errorf("%s: %w", shard.URL(), err)
		}
		done.Add(1)
		mu.Lock()
		defer mu.Unlock()
		schemas[shard] = footer.Schema
		return nil
	})
	if err != nil {
		return err
	}
	return d.Source.AddSchemas(d.Dataset, schemas)
}

// Footer implements dataset.ParquetReader.
func (f *Fetcher) Footer(ctx context.Context, shard *dataset.Shard) (*table.Footer, error) {
	if shard.Size < 0 {
		return nil, fmt.Errorf("%s: its server does not tell its size, and Parquet is read from its end", shard.URL())
	}
	key := indexKey{shard.ID(), -1}
	return loadOnce(ctx, &f.indexes, key, 0, func() (*table.Footer, error) {
		for try := 1; ; try++ {
			footer, err := table.ReadFooter(shard.Size, func(r table.Range) ([]byte, error) {
				data := make([]byte, r.Size+crcBytes)
				return data[:r.Size], f.fillRange(ctx, shard, r.Offset, data, try > 1)
			})
			if err == nil {
				f.indexes.resize(key, footer.Size)
				return footer, nil
			}
			if !mayBeTheLink(shard, err, try) {
				return nil, fmt.Errorf("%s: %w", shard.URL(), err)
			}
		}
	})
}

func mayBeTheLink(shard *dataset.Shard, err error, try int) bool {
	return errors.Is(err, table.ErrDamaged) && shard.Place.IsRemote() && try < triesForParquet
}

// EachRow implements dataset.ParquetReader.
func (f *Fetcher) EachRow(ctx context.Context, shard *dataset.Shard, fields []string, visit func(tarshard.Sample, error) error) error {
	if err := f.readRows(ctx, shard, 0, shard.Samples, fields, visit); err != nil {
		return fmt.Errorf("%s: %w", shard.URL(), err)
	}
	return nil
}

// readRows visits each row between two once, though it may fetch them again after damage.
func (f *Fetcher) readRows(ctx context.Context, shard *dataset.Shard, from, to int64, fields []string, visit func(tarshard.Sample, error) error) error {
	footer, err := f.Footer(ctx, shard)
	if err != nil {
		return err
	}
	sampler, next := rows.NewSampler(shard.Stem, fields), from
	selection := sampler.Select(footer, from, to)
	for try := 1; ; try++ {
		content := f.newRanges(ctx, shard, selection, try > 1)
		err := selection.Read(content, pageBuffers{f}, func(row table.Row) error {
			if int64(row.Place.Number) <= next || ctx.Err() != nil {
				return ctx.Err()
			}
			next++
			return visit(sampler.Sample(row, next-1))
		})
		content.close()
		if !mayBeTheLink(shard, err, try) {
			return err
		}
	}
}

// pageBuffers refuses a page that the whole budget cannot hold.
type pageBuffers struct{ *Fetcher }

func (b pageBuffers) Get(size int) ([]byte, error) {
	if memory := b.config.Memory; memory > 0 && int64(size) > max(memory/2, largeBytes) {
		return nil, tooLarge(memory, 2*int64(size), 3*int64(size), "inflating one of its pages")
	}
	return b.buffers.Get(size)
}

func (b pageBuffers) Put(buffer []byte) { b.buffers.Put(buffer) }

// LookAtClasses sets ClassOrdered for Parquet files, from the first rows of a few. Reading reports a failure.
func (f *Fetcher) LookAtClasses(ctx context.Context, d *dataset.Dataset) {
	const files, mostRows = 4, 5000
	var runs catalog.ClassRuns
	var mu sync.Mutex
	var looking sync.WaitGroup
	for i := range min(files, len(d.Shards)) {
		shard := d.Shards[i*(len(d.Shards)-1)/max(1, min(files, len(d.Shards))-1)]
		if shard.Parquet == nil {
			continue
		}
		looking.Go(func() {
			var classes []uint32
			if field := f.fieldOfClasses(ctx, shard); field != "" {
				_ = f.readRows(ctx, shard, 0, min(shard.Samples, mostRows), []string{field}, func(sample tarshard.Sample, _ error) error {
					for _, field := range sample.Fields {
						classes = append(classes, catalog.Checksum(0, field.Data))
					}
					return nil
				})
			}
			mu.Lock()
			defer mu.Unlock()
			runs.AddShard(classes)
		})
	}
	looking.Wait()
	d.ClassOrdered = d.ClassOrdered || runs.AreOrdered()
}

func (f *Fetcher) fieldOfClasses(ctx context.Context, shard *dataset.Shard) string {
	footer, err := f.Footer(ctx, shard)
	if err != nil {
		return ""
	}
	if shard.ClassList != 0 {
		return dataset.ClassField
	}
	for _, column := range footer.Columns() {
		if holds := footer.Holds(column); slices.Contains([]string{"label", "class", "cls"}, strings.ToLower(column)) && (holds == table.Numbers || holds == table.Texts) {
			return rows.JSONField + "." + column
		}
	}
	return ""
}
