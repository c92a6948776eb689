package fetch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/tarshard"
)

var errStopped = errors.New("stopped")

// scanTable is scanSamples for a table.
func (f *Fetcher) scanTable(ctx context.Context, shard *dataset.Shard, readField fieldFunc, endSample endFunc) (err error) {
	var content bytes.Reader
	visit := func(sample tarshard.Sample, fault error) error {
		for _, field := range sample.Fields {
			content.Reset(field.Data)
			if err := readField(sample.Key, field.Name, int64(len(field.Data)), &content); err != nil {
				return err
			}
		}
		more, err := endSample(sample.Key, fault)
		if err == nil && !more {
			return errStopped
		}
		return err
	}
	if shard.Parquet == nil {
		err = f.scanLines(ctx, shard, visit)
	} else if err = f.readRows(ctx, shard, 0, shard.Samples, f.asked, visit); err != nil && !errors.Is(err, table.ErrDamaged) {
		err = ReadError{err}
	}
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

func (f *Fetcher) scanLines(ctx context.Context, shard *dataset.Shard, visit func(tarshard.Sample, error) error) error {
	ctx, cancel := context.WithCancel(ctx)
	stream := f.Stream(ctx, shard)
	defer stream.Close()
	defer cancel()
	inflated, _, err := compressed.NewReader(stream)
	if err != nil {
		return err
	}
	defer inflated.Close()
	defer cancel() // first, as closing it waits for its read
	sampler, number := rows.NewSampler(shard.Stem, f.asked), int64(0)
	return table.EachLine(table.AsUTF8(inflated), f.config.Memory, func(line table.Line) error {
		number++
		return visit(sampler.SampleOfLine(line, number-1))
	})
}

// IndexLines returns the index of a JSON Lines file, and shows each sample to visit. A row's own key is stored, and not one
// that its number gives, since that depends on the other files that are named with it.
func IndexLines(stored io.Reader, shard *dataset.Shard, visit func(tarshard.Sample)) ([]byte, error) {
	sampler, number := rows.NewSampler(shard.Stem, nil), int64(0)
	return tarshard.BuildIndexOf(stored, func(inflated io.Reader, add func(key, field string, offset int64, content []byte)) error {
		err := table.EachLine(inflated, 0, func(line table.Line) error {
			sample, err := sampler.SampleOfLine(line, number)
			if err != nil {
				return err
			}
			if sample.Key == rows.NumberedKey(shard.Stem, number) {
				sample.Key = ""
			}
			visit(sample)
			add(sample.Key, rows.JSONField, line.Offset, line.Text)
			number++
			return nil
		})
		if err == nil && number == 0 {
			return errors.New("it has no rows (name the other files)")
		}
		return err
	})
}

// convertLines replaces the lines in a loaded part of JSON Lines with their samples.
func (l *load) convertLines(j *job) error {
	f, converted := l.fetcher, &catalog.Table{}
	sampler, size := rows.NewSampler(l.shard.Stem, f.asked), 0
	data, err := f.buffers.Get(len(j.data) + len(j.data)/3) // NaN becomes null, and nothing else grows as much
	if err != nil {
		return err
	}
	var lines []tarshard.Field
	var members []catalog.Member
	for n := j.first; int(n-j.first) < j.table.Len(); n++ {
		var sample tarshard.Sample
		var fault error
		number := l.shard.SampleNumber(j.Chunk, n)
		sample.Key, lines, fault = j.AppendFields(lines[:0], n)
		if len(lines) > 0 {
			if sample, fault = sampler.SampleOfLine(table.Line{Text: lines[0].Data}, number); fault != nil {
				fault = fmt.Errorf("%s: %w", l.shard.Name, fault)
			}
		} else if sample.Key == "" {
			sample.Key = rows.NumberedKey(l.shard.Stem, number)
		}
		members = members[:0]
		if fault != nil {
			j.setFault(n, fault)
		}
		for _, field := range sample.Fields {
			members = append(members, catalog.Member{Field: field.Name, Ending: field.Name, Offset: int64(size), Size: int64(len(field.Data))})
			if j.damage != nil {
				members[len(members)-1].CRC = catalog.Checksum(0, field.Data)
			}
			size += copy(data[size:size+len(field.Data)], field.Data)
		}
		converted.Add(catalog.Sample{Key: sample.Key, Members: members})
	}
	if !j.isStoredLent || l.shard.Compression != catalog.None {
		f.buffers.Put(j.data)
	}
	j.table, j.data = converted, f.buffers.Clip(data[:size])
	return nil
}
