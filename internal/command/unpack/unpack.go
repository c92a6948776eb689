// Package unpack writes a dataset's files into a folder. It never writes outside it, and never replaces a file.
package unpack

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
	"github.com/shardctl/shardctl/tarshard"
)

const chunksAtOnce = 8

// Result counts what the folder now holds of the dataset.
type Result struct {
	Samples int64 `json:"samples"`
	Files   int64 `json:"files"`
	Bytes   int64 `json:"bytes"`
	// Renamed counts the samples whose key was taken, or led out of the folder.
	Renamed int64 `json:"renamed"`
}

type file struct {
	name string
	data []byte
}

// digest stands for a file's name, in less memory.
type digest [16]byte

func digestOf(name string) digest {
	sum := sha256.Sum256([]byte(name))
	return digest(sum[:len(digest{})])
}

type unpacker struct {
	root    *os.Root
	taken   map[digest]struct{}
	result  Result
	renamed string // the first example
	bad     int
	fault   error // the first
}

// Dataset writes every sound sample under dir, and then fails if there were others. kept, unless nil, lists the
// places of the wanted samples in each shard.
func Dataset(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset, kept [][]int32, dir string, log *slog.Logger, progress func(done, total int64)) (Result, error) {
	if err := d.CheckClasses(fetcher.Fields()); err != nil {
		return Result{}, err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return Result{}, err
	}
	root, err := os.OpenRoot(dir) // which follows no link out of it
	if err != nil {
		return Result{}, err
	}
	defer root.Close()
	u := &unpacker{root: root, taken: map[digest]struct{}{}}
	total := int64(0) // unknown without an index
	for _, shard := range d.Shards {
		total += shard.TarSize
	}
	writing, ctx := errgroup.WithContext(ctx)
	writing.SetLimit(chunksAtOnce)
	for chunk, chunkErr := range fetcher.KeptParts(ctx, d, kept) {
		if err = cmp.Or(chunkErr, ctx.Err()); err != nil {
			break
		}
		files := u.filesOf(chunk)
		chunk.Retain()
		writing.Go(func() error {
			defer chunk.Release()
			for _, f := range files {
				if err := u.write(f); err != nil {
					return fmt.Errorf("%s: %w", dir, err)
				}
			}
			return nil
		})
		progress(u.result.Bytes, total)
	}
	err = cmp.Or(writing.Wait(), err)
	if u.result.Renamed > 0 {
		log.Warn(fmt.Sprintf("%s renamed, for a key that repeats or leads out of the folder, such as %s", english.Plural(int(u.result.Renamed), "sample was", "samples were"), u.renamed))
	}
	if err == nil && u.bad > 0 {
		err = fmt.Errorf("%s unpacked and %s bad, such as %w", english.Plural(int(u.result.Samples), "sample was", "samples were"), english.Plural(u.bad, "is", "are"), u.fault)
	}
	return u.result, err
}

func (u *unpacker) filesOf(chunk *fetch.Part) (files []file) {
	for n := range chunk.Wanted {
		key, fields, err := chunk.AppendFields(nil, n)
		if err == nil {
			if err = chunk.Shard.RenumberClass(fields); err != nil {
				err = fmt.Errorf("%s: sample %q: %w", chunk.Shard.URL(), key, err)
			}
		}
		if err != nil {
			u.bad, u.fault = u.bad+1, cmp.Or(u.fault, err)
			continue
		}
		key = u.keyFor(tarshard.Sample{Key: key, Fields: fields})
		for _, field := range fields {
			name := key + "." + field.Name
			files, u.taken[digestOf(name)] = append(files, file{name, field.Data}), struct{}{}
			u.result.Bytes += int64(len(field.Data))
		}
		u.result.Samples++
	}
	u.result.Files += int64(len(files))
	return files
}

// keyFor returns a key inside the folder, under which none of the sample's files has been written.
func (u *unpacker) keyFor(sample tarshard.Sample) string {
	folder, stem := path.Split(sample.Key)
	renamed := strings.HasPrefix(folder, "/")
	var steps []string
	for step := range strings.SplitSeq(folder, "/") {
		if step == ".." {
			step, renamed = "_", true
		}
		if step != "" && step != "." {
			steps = append(steps, step)
		}
	}
	if stem == "" { // or the files "d/." and "d/.." would name folders
		stem, renamed = "_", true
	}
	key := strings.Join(append(steps, stem), "/")
	for slices.ContainsFunc(sample.Fields, func(field tarshard.Field) bool {
		_, taken := u.taken[digestOf(key+"."+field.Name)]
		return taken
	}) {
		key, renamed = fmt.Sprintf("%s~%d", key, u.result.Samples), true
	}
	if renamed {
		u.result.Renamed, u.renamed = u.result.Renamed+1, cmp.Or(u.renamed, fmt.Sprintf("%q to %q", sample.Key, key))
	}
	return key
}

// write gives a file its name only once it is whole, so that a killed run leaves no half file. The hidden name follows
// from the file's own name and content: the next run finds it again, and runs on other shards never share it.
func (u *unpacker) write(f file) error {
	partial := fmt.Sprintf("%s/.%x-%08x.partial", path.Dir(f.name), digestOf(f.name), catalog.Checksum(0, f.data))
	defer u.root.Remove(partial) //nolint:errcheck // it is not there if the file was, or if it has been renamed
	if u.exists(f) {
		return u.checkSame(f)
	}
	err := u.fill(partial, f.data)
	if errors.Is(err, fs.ErrNotExist) {
		if err = u.root.MkdirAll(path.Dir(f.name), 0o777); err == nil {
			err = u.fill(partial, f.data)
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("writing %s: %w", f.name, err)
	case u.root.Link(partial, f.name) == nil: // which, unlike a rename, never replaces a file
		return nil
	case u.exists(f):
		return u.checkSame(f)
	}
	return u.root.Rename(partial, f.name) // the file system has no hard links
}

func (u *unpacker) exists(f file) bool {
	_, err := u.root.Lstat(f.name)
	return err == nil
}

// fill does not truncate, since another run may be writing the same bytes under the same name.
func (u *unpacker) fill(name string, data []byte) error {
	out, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	_, err = out.Write(data)
	return errors.Join(err, out.Close())
}

// checkSame lets a second run finish the work of one that was stopped.
func (u *unpacker) checkSame(f file) error {
	if info, err := u.root.Lstat(f.name); err == nil && info.Mode().IsRegular() && info.Size() == int64(len(f.data)) {
		if data, err := u.root.ReadFile(f.name); err != nil || bytes.Equal(data, f.data) {
			return err
		}
	}
	return fmt.Errorf("%q is there already and is not the dataset's file; unpack replaces nothing (delete it, or use an empty folder)", f.name)
}
