package source

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/sys/scratch"
	"github.com/shardctl/shardctl/store"
)

// ErrChanged says that a file is no longer as it was listed.
var ErrChanged = errors.New("changed while it was being packed")

// Input is an archive or a table, which can be read at any offset.
type Input struct {
	*io.SectionReader
	io.Closer
	Version string
}

// Open reads a local file where it lies, and copies a remote one to scratch.
func (in *Intake) Open(place dataset.Place, name string) (*Input, error) {
	if place.IsRemote() {
		body, object, err := place.Store.Get(in.Ctx, place.Path(name), store.Range{})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", place.URL(name), err)
		}
		defer body.Close()
		copied, err := in.CopyToScratch(body, object.Version)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", place.URL(name), err)
		}
		return copied, nil
	}
	opened, err := os.OpenFile(place.URL(name), os.O_RDONLY|syscall.O_NONBLOCK, 0) // or a named pipe would hang
	if err != nil {
		return nil, err
	}
	info, err := opened.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", opened.Name())
	}
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return &Input{io.NewSectionReader(unchangedFile{opened, info}, 0, info.Size()), opened, fmt.Sprint(info.ModTime().UnixNano())}, nil
}

// IdentifyFile writes a file's name, size and version.
func (in *Intake) IdentifyFile(w io.Writer, place dataset.Place, name string) error {
	object, err := place.Store.Stat(in.Ctx, place.Path(name))
	if err != nil {
		return fmt.Errorf("%s: %w", place.URL(name), err)
	}
	_, err = fmt.Fprintln(w, name, object.Size, object.Version)
	return err
}

// CopyToScratch makes a stream readable at any offset.
func (in *Intake) CopyToScratch(r io.Reader, version string) (*Input, error) {
	const stepBytes = 4 << 20
	copied := &scratch.File{Dir: in.Opts.TempDir}
	for {
		_, err := io.CopyN(copied, r, stepBytes)
		if err == io.EOF { //nolint:errorlint // a wrapped one is a failure
			return &Input{io.NewSectionReader(copied, 0, copied.Size()), copied, version}, nil
		}
		if err = errors.Join(err, in.Ctx.Err()); err != nil {
			return nil, errors.Join(err, copied.Close())
		}
	}
}

type unchangedFile struct {
	file   *os.File
	opened fs.FileInfo
}

func (f unchangedFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.file.ReadAt(p, offset)
	if now, statErr := f.file.Stat(); statErr != nil {
		return 0, statErr
	} else if now.Size() != f.opened.Size() || !now.ModTime().Equal(f.opened.ModTime()) {
		return 0, fmt.Errorf("%s %w", f.file.Name(), ErrChanged)
	}
	return n, err
}
