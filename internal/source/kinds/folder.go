package kinds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/source/filename"
)

// folderTree is a local folder. It makes its own system calls, as package os makes twice as many for a small file.
type folderTree struct {
	root *os.File
	fd   int
}

// walker lists the files under a folder. It follows symbolic links, but not round a loop.
type walker struct {
	*folderTree
	ctx   context.Context
	found *listing

	// The destination is left out where it lies inside the source: by path too, as another part may be making it.
	destination     fs.FileInfo
	destinationPath string

	measuring errgroup.Group
	batches   [][]source.File // the last is still being filled
}

const (
	batchFiles = 1024
	// measuringAtOnce is more than the cores, for a network disk.
	measuringAtOnce = 16
)

func listFolder(in *source.Intake, place dataset.Place, found *listing) (source.Tree, error) {
	root, err := os.Open(place.URL(""))
	if err != nil {
		return nil, err
	}
	in.Closers = append(in.Closers, root)
	w := &walker{folderTree: &folderTree{root, int(root.Fd())}, ctx: in.Ctx, found: found, batches: [][]source.File{nil}}
	if !in.Destination.IsRemote() {
		w.destination, _ = os.Stat(in.Destination.URL("")) // it need not exist
		w.destinationPath = pathUnder(place, in.Destination.URL(""))
	}
	w.measuring.SetLimit(measuringAtOnce)
	info, err := root.Stat()
	if err == nil {
		err = w.walk("", []fs.FileInfo{info})
	}
	w.measureBatch()
	if err = errors.Join(err, w.measuring.Wait()); err != nil {
		return nil, err
	}
	found.files = make([]filename.File, 0, len(w.batches)*batchFiles)
	for _, batch := range w.batches {
		for _, f := range batch {
			found.add(f)
		}
	}
	return w.folderTree, nil
}

func (t *folderTree) path(name string) string { return filepath.Join(t.root.Name(), name) }

func (w *walker) walk(prefix string, ancestors []fs.FileInfo) error {
	folder, err := os.Open(w.path(prefix))
	if err != nil {
		return err
	}
	defer folder.Close()
	for {
		entries, err := folder.ReadDir(batchFiles)
		if errors.Is(err, io.EOF) {
			return nil
		}
		for err = errors.Join(err, w.ctx.Err()); err == nil && len(entries) > 0; entries = entries[1:] {
			err = w.visit(prefix+entries[0].Name(), entries[0], ancestors)
		}
		if err != nil {
			return err
		}
	}
}

func (w *walker) visit(name string, entry fs.DirEntry, ancestors []fs.FileInfo) error {
	if name == w.destinationPath || w.found.leavesOut(name) {
		return nil
	}
	if !entry.Type().IsRegular() {
		info, err := os.Stat(w.path(name))
		switch {
		case errors.Is(err, syscall.ELOOP) || (err == nil && !info.IsDir() && !info.Mode().IsRegular()):
			w.found.leftOut[name] = true
			return nil
		case err != nil:
			return err
		case os.SameFile(info, w.destination) || slices.ContainsFunc(ancestors, func(above fs.FileInfo) bool { return os.SameFile(above, info) }):
			return nil
		case info.IsDir():
			if len(ancestors) == 1 {
				w.found.addFolder(name)
			}
			return w.walk(name+"/", append(ancestors, info))
		}
	}
	last := &w.batches[len(w.batches)-1]
	*last = append(slices.Grow(*last, batchFiles-len(*last)), source.File{Path: name})
	if len(*last) == batchFiles {
		w.measureBatch()
		w.batches = append(w.batches, nil)
	}
	return nil
}

func (w *walker) measureBatch() {
	batch := w.batches[len(w.batches)-1]
	w.measuring.Go(func() error {
		var stat unix.Stat_t
		for i := range batch {
			if err := uninterrupted(func() error { return unix.Fstatat(w.fd, batch[i].Path, &stat, 0) }); err != nil {
				return fmt.Errorf("%s: %w", w.path(batch[i].Path), err)
			}
			batch[i].Size, batch[i].Stamp = stat.Size, uint64(stat.Mtim.Nano())
		}
		return nil
	})
}

func (t *folderTree) LocalPath(f source.File) string { return t.path(f.Path) }

func (t *folderTree) ReadFile(_ context.Context, f source.File, data []byte) error {
	var fd int
	err := uninterrupted(func() (err error) {
		fd, err = unix.Openat(t.fd, f.Path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		return err
	})
	if err != nil {
		return fmt.Errorf("reading %s: %w", t.path(f.Path), err)
	}
	defer unix.Close(fd)
	for n := 1; len(data) > 0 && n > 0 && err == nil; data = data[max(n, 0):] {
		err = uninterrupted(func() (err error) { n, err = unix.Read(fd, data); return err })
	}
	var stat unix.Stat_t
	if err == nil {
		err = uninterrupted(func() error { return unix.Fstat(fd, &stat) })
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", t.path(f.Path), err)
	}
	if len(data) > 0 || stat.Size != f.Size || uint64(stat.Mtim.Nano()) != f.Stamp {
		return fmt.Errorf("%s %w", t.path(f.Path), source.ErrChanged)
	}
	return nil
}

// uninterrupted repeats a call that a signal cut short, which happens on FUSE and CIFS.
func uninterrupted(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
