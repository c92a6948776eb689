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

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch"
)

const partsAtOnce = 8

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

// Dataset writes every sound sample under dir, and then fails if there were others.
func Dataset(ctx context.Context, fetcher *fetch.Fetcher, d *dataset.Dataset, dir string, log *slog.Logger, progress func(done, total int64)) (Result, error) {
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
	writing.SetLimit(partsAtOnce)
	for part, partErr := range fetcher.Parts(ctx, d) {
		if err = cmp.Or(partErr, ctx.Err()); err != nil {
			break
		}
		files := u.filesOf(part)
		part.Retain()
		writing.Go(func() error {
			defer part.Release()
			return u.writeAll(files)
		})
		progress(u.result.Bytes, total)
	}
	err = cmp.Or(writing.Wait(), err)
	if u.result.Renamed > 0 {
		log.Warn(fmt.Sprintf("%d samples were renamed, as their keys repeat or lead out of the folder, such as %s", u.result.Renamed, u.renamed))
	}
	if err == nil && u.bad > 0 {
		err = fmt.Errorf("%d samples were unpacked and %d are bad, such as %w", u.result.Samples, u.bad, u.fault)
	}
	return u.result, err
}

func (u *unpacker) filesOf(part *fetch.Part) (files []file) {
	for n := range int32(part.Len()) {
		sample, data, err := part.Sample(n)
		if err != nil {
			u.bad, u.fault = u.bad+1, cmp.Or(u.fault, err)
			continue
		}
		key := u.keyFor(sample)
		for _, member := range sample.Members {
			name := key + "." + member.Field
			files, u.taken[digestOf(name)] = append(files, file{name, data[member.Offset:][:member.Size]}), struct{}{}
			u.result.Bytes += member.Size
		}
		u.result.Samples++
	}
	u.result.Files += int64(len(files))
	return files
}

// keyFor returns a key inside the folder, under which none of the sample's files has been written.
func (u *unpacker) keyFor(sample catalog.Sample) string {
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
	for slices.ContainsFunc(sample.Members, func(member catalog.Member) bool {
		_, taken := u.taken[digestOf(key+"."+member.Field)]
		return taken
	}) {
		key, renamed = fmt.Sprintf("%s~%d", key, u.result.Samples), true
	}
	if renamed {
		u.result.Renamed, u.renamed = u.result.Renamed+1, cmp.Or(u.renamed, fmt.Sprintf("%q to %q", sample.Key, key))
	}
	return key
}

func (u *unpacker) writeAll(files []file) error {
	for _, f := range files {
		if err := u.write(f); err != nil {
			return fmt.Errorf("%s: %w", u.root.Name(), err)
		}
	}
	return nil
}

func (u *unpacker) write(f file) error {
	create := func() (*os.File, error) { return u.root.OpenFile(f.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666) }
	out, err := create()
	if errors.Is(err, fs.ErrNotExist) {
		if err := u.root.MkdirAll(path.Dir(f.name), 0o777); err != nil {
			return err
		}
		out, err = create()
	}
	if errors.Is(err, fs.ErrExist) {
		return u.checkSame(f)
	}
	if err != nil {
		return err
	}
	_, err = out.Write(f.data)
	if err = errors.Join(err, out.Close()); err != nil {
		_ = u.root.Remove(f.name) // half a file would pass for a whole one
	}
	return err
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
