package joined

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/tarshard"
)

// copyFormat is part of each copy's name, so that another format's copies are never opened.
const copyFormat = 1

// Writer writes a dataset, as writer.Writer does.
type Writer interface {
	Write(tarshard.Sample) error
	// Finish publishes the dataset, and Abort discards it. Abort does nothing after Finish.
	Finish() error
	Abort()
}

// alignedCopy returns a dataset that has the matches in the order of the samples that they belong to, and changes the
// positions to those in it. It is written if this is the first time.
func (j *Joins) alignedCopy(ctx context.Context, source *source) (fetch.Dataset, error) {
	var wanted []int64
	for n, position := range source.positions {
		if position < 0 {
			continue
		}
		if len(wanted) == 0 || wanted[len(wanted)-1] != position { // a tar cannot hold a key twice in a row
			wanted = append(wanted, position)
		}
		source.positions[n] = int64(len(wanted) - 1)
	}
	parent, err := j.copiesDir()
	if err != nil {
		return fetch.Dataset{}, err
	}
	dir := filepath.Join(parent, fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendln(nil, copyFormat, j.config.NewState().Dataset, source.original.Version()))))
	if _, err := os.Stat(dir); err != nil {
		j.config.Log.Warn(fmt.Sprintf("%s is in another order than the samples that it is joined to, so a copy in their order is written to %s", source.original.Source.Name, dir))
		if err := j.writeCopy(ctx, source.original, wanted, dir); err != nil {
			return fetch.Dataset{}, fmt.Errorf("writing %s: %w", dir, err)
		}
	}
	copied, err := j.config.Fetcher.Open(ctx, dir)
	if err == nil {
		if samples, _ := copied.Totals(); samples != int64(len(wanted)) {
			err = errors.New("it is not whole")
		}
	}
	if err != nil {
		return copied, fmt.Errorf("the copy of %s in %s cannot be used (delete it, and it is written again): %w", source.original.Source.Name, dir, err)
	}
	return copied, nil
}

// copiesDir lies beside the cache or, without one, lasts until Close.
func (j *Joins) copiesDir() (_ string, err error) {
	if cache := j.config.Fetcher.Cache(); cache != nil {
		dir := filepath.Join(cache.Dir(), fmt.Sprint("shardctl-joined-", os.Geteuid()))
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return "", err
		}
		if info, err := os.Lstat(dir); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() { // as could be in /tmp
			return "", cmp.Or(err, fmt.Errorf("%s belongs to another user", dir))
		}
		return dir, nil
	}
	if j.tempDir == "" {
		j.tempDir, err = os.MkdirTemp("", "shardctl-joined-")
	}
	return j.tempDir, err
}

// writeCopy reads the dataset once into a temporary file, and then that file in the wanted order. Several ranks may do
// so at once: none waits for another, and the first to finish gives its copy the name.
func (j *Joins) writeCopy(ctx context.Context, d fetch.Dataset, wanted []int64, dir string) error {
	work, err := os.MkdirTemp(filepath.Dir(dir), "unfinished-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	records, err := os.Create(filepath.Join(work, "records"))
	if err != nil {
		return err
	}
	defer records.Close()
	ends, err := j.writeRecords(ctx, d, records)
	if err != nil {
		return err
	}
	out, err := j.options.Create(ctx, filepath.Join(work, "copy"))
	if err != nil {
		return err
	}
	defer out.Abort()
	for _, position := range wanted {
		record := make([]byte, ends[position+1]-ends[position])
		if _, err := records.ReadAt(record, ends[position]); err != nil {
			return err
		}
		if err := out.Write(parseRecord(record)); err != nil {
			return err
		}
	}
	if err := out.Finish(); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(work, "copy"), dir); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

// writeRecords returns where each sample's record begins, and where the last ends. A record is the key, and then each
// field's name and data, all after their lengths.
func (j *Joins) writeRecords(ctx context.Context, d fetch.Dataset, file *os.File) (ends []int64, err error) {
	fetcher, err := j.options.NewFetcher()
	if err != nil {
		return nil, err
	}
	defer fetcher.Close()
	out, ends := bufio.NewWriter(file), []int64{0}
	var record []byte
	add := func(data []byte) { record = append(binary.AppendUvarint(record, uint64(len(data))), data...) }
	for part, err := range fetcher.Parts(ctx, d.Dataset) {
		if err != nil {
			return nil, err
		}
		for n := range int32(part.Len()) {
			key, fields, err := part.AppendFields(nil, n)
			if err = errors.Join(err, part.Shard.RenumberClass(fields)); err != nil {
				return nil, err
			}
			record = record[:0]
			add([]byte(key))
			for _, field := range fields {
				add([]byte(field.Name))
				add(field.Data)
			}
			_, _ = out.Write(record) // Flush reports a failure
			ends = append(ends, ends[len(ends)-1]+int64(len(record)))
		}
	}
	return ends, out.Flush()
}

func parseRecord(record []byte) tarshard.Sample {
	rest := bytes.NewBuffer(record)
	next := func() []byte {
		size, _ := binary.ReadUvarint(rest) // this process has just written it
		return rest.Next(int(size))
	}
	sample := tarshard.Sample{Key: string(next())}
	for rest.Len() > 0 {
		sample.Fields = append(sample.Fields, tarshard.Field{Name: string(next()), Data: next()})
	}
	return sample
}
