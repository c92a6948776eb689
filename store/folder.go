package store

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"sync"
	"syscall"
)

// Folder returns the store of the files under a local folder, which is created when first written to.
func Folder(root string) (Store, error) {
	absolute, err := filepath.Abs(root)
	return folder{root: absolute}, err
}

type folder struct {
	root       string
	writer     string // a dot and an ID, or empty
	skipsFsync bool
}

// ForWriter returns the same folder for one of several writers. Its half-written files have its ID in their names, and
// nobody takes them over: whoever knows that the writer is gone must delete them.
func (f folder) ForWriter(id string, waitsForDisk bool) Store {
	return folder{f.root, "." + id, !waitsForDisk}
}

func (f folder) URL(name string) string { return filepath.Join(f.root, filepath.FromSlash(name)) }
func (folder) Close() error             { return nil }

// classifyFileError drops the path, which callers add as they do for every store.
func classifyFileError(err error) error {
	var pathErr *fs.PathError
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return ErrNotFound
	case errors.Is(err, fs.ErrPermission):
		return ErrDenied
	case errors.As(err, &pathErr):
		return pathErr.Err
	}
	return err
}

func describeFile(name string, info fs.FileInfo, err error) (Object, error) {
	if err != nil {
		return Object{}, classifyFileError(err)
	}
	if !info.Mode().IsRegular() {
		return Object{}, fmt.Errorf("%w: it is not a regular file", ErrNotFound)
	}
	version := fmt.Sprintf("%x-%x", info.ModTime().UnixNano(), info.Size())
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		version += fmt.Sprintf("-%x", stat.Ino)
	}
	return Object{Name: name, Size: info.Size(), Version: version}, nil
}

func (f folder) Stat(_ context.Context, name string) (Object, error) {
	info, err := os.Stat(f.URL(name))
	return describeFile(name, info, err)
}

func (f folder) Get(ctx context.Context, name string, wanted Range) (io.ReadCloser, Object, error) {
	// Without O_NONBLOCK, opening a named pipe would hang.
	file, err := os.OpenFile(f.URL(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, Object{}, classifyFileError(err)
	}
	info, err := file.Stat()
	object, err := describeFile(name, info, err)
	if err == nil && ((wanted.Version != "" && wanted.Version != object.Version) || (wanted.Offset > 0 && wanted.Offset >= object.Size)) {
		err = ErrChanged
	}
	if err != nil {
		_ = file.Close()
		return nil, Object{}, err
	}
	if wanted.Length == 0 {
		wanted.Length = object.Size - wanted.Offset
	}
	return &fileBody{ctx, io.NewSectionReader(file, wanted.Offset, wanted.Length), file}, object, nil
}

type fileBody struct {
	ctx     context.Context
	section io.Reader
	io.Closer
}

func (b *fileBody) Read(p []byte) (int, error) {
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	return b.section.Read(p)
}

func (f folder) List(ctx context.Context, dir string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		entries, err := os.ReadDir(f.URL(dir))
		if err = classifyFileError(err); err != nil && !errors.Is(err, ErrNotFound) {
			yield(Object{}, err)
			return
		}
		for _, entry := range entries {
			name := path.Join(dir, entry.Name())
			object, err := f.Stat(ctx, name)
			if errors.Is(err, ErrNotFound) {
				if _, statErr := os.Stat(f.URL(name)); statErr == nil || entry.Type()&fs.ModeSymlink == 0 {
					continue
				}
				// A broken link is listed, so that a shard behind one is reported missing instead of left out.
				object, err = Object{Name: name}, nil
			}
			if err == nil {
				err = ctx.Err()
			}
			if !yield(object, err) || err != nil {
				return
			}
		}
	}
}

// putTurns keeps this process's writers of one file apart. Shards with the same bytes have one index.
var putTurns [1024]sync.Mutex

func (f folder) Put(ctx context.Context, name string, data []byte) error {
	turn := &putTurns[crc32.ChecksumIEEE([]byte(name))%uint32(len(putTurns))]
	turn.Lock()
	defer turn.Unlock()
	upload, err := f.Begin(ctx, name)
	if err != nil {
		return err
	}
	if err = upload.Put(ctx, 0, data); err == nil {
		err = upload.Commit(ctx)
	}
	if err != nil {
		_ = upload.Abort(ctx)
	}
	return err
}

// Begin writes under a fixed hidden name, so that what a killed process left is taken over by the next try. A lock
// keeps two live ones apart.
func (f folder) Begin(_ context.Context, name string) (Upload, error) {
	target := f.URL(name)
	if err := os.MkdirAll(filepath.Dir(target), 0o777); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(filepath.Dir(target), "."+filepath.Base(target)+f.writer+".partial"), os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, classifyFileError(err)
	}
	if errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		_ = file.Close()
		return nil, &Transient{Err: errors.New("another process is writing it")}
	}
	opened, err := file.Stat()
	if current, statErr := os.Stat(file.Name()); err == nil && (statErr != nil || !os.SameFile(opened, current)) {
		err = &Transient{Err: errors.New("another process has just written it")}
	}
	if err == nil {
		err = file.Truncate(0)
	}
	if err != nil {
		_ = unlockAndClose(file)
		return nil, err
	}
	return &fileUpload{file, target, !f.skipsFsync}, nil
}

type fileUpload struct {
	file      *os.File
	target    string
	isDurable bool
}

func (u *fileUpload) Put(_ context.Context, n int, data []byte) error {
	if u.isDurable && len(data) == PartSize && writeDirect(u.file.Name(), data, int64(n)*PartSize) == nil {
		return nil
	}
	_, err := u.file.WriteAt(data, int64(n)*PartSize)
	return classifyFileError(err)
}

func (u *fileUpload) Commit(context.Context) error {
	if u.isDurable {
		if err := u.file.Sync(); err != nil {
			return classifyFileError(err)
		}
	}
	if err := os.Rename(u.file.Name(), u.target); errors.Is(err, fs.ErrNotExist) {
		return ErrNotFound
	} else if err != nil {
		return err
	}
	return unlockAndClose(u.file)
}

func (u *fileUpload) Abort(context.Context) error {
	return errors.Join(os.Remove(u.file.Name()), unlockAndClose(u.file))
}

// unlockAndClose does not leave the unlocking to Close, since a forked child may have the file open too.
func unlockAndClose(file *os.File) error {
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) // some file systems have no locks
	return file.Close()
}

// Copy gives a file a second name, which must be free.
func (f folder) Copy(_ context.Context, from, to string) error {
	return os.Link(f.URL(from), f.URL(to))
}

func (f folder) Delete(_ context.Context, name string) error {
	if err := classifyFileError(os.Remove(f.URL(name))); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}
