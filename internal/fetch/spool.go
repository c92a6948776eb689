package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"syscall"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/internal/sys/scratch"
	"github.com/shardctl/shardctl/store"
)

// maxSpoolDownloads bounds the whole files that are on their way at once.
const maxSpoolDownloads = 32

// remoteFile is a shard or its index.
type remoteFile struct {
	place   dataset.Place
	name    string
	size    int64  // -1 where a web server does not tell
	version string // the store's, which only a shard without an index has
}

func shardFile(shard *dataset.Shard) remoteFile {
	return remoteFile{shard.Place, shard.Name, shard.Size, shard.Version}
}

func indexFile(shard *dataset.Shard) remoteFile {
	return remoteFile{shard.Index, shard.IndexName(), shard.IndexSize, ""}
}

// spool serves ranges of files whose server can only send them whole. It downloads each once, into a temporary file.
type spool struct {
	log       *slog.Logger
	ctx       context.Context
	cancel    context.CancelFunc
	downloads sync.WaitGroup
	slots     chan struct{}
	warnOfUse sync.Once
	warnOfEnd sync.Once

	mu     sync.Mutex
	file   *spoolFile
	copies map[remoteFile]*spooledCopy
}

// spoolFile holds copies one after another.
type spoolFile struct {
	*os.File
	size  int64
	users sync.WaitGroup // downloads and readers
}

// spooledCopy is one remote file, which can be read while it arrives.
type spooledCopy struct {
	file  *spoolFile
	start int64 // in file

	mu       routine.Watched
	object   store.Object
	received int64
	err      error
}

func newSpool(log *slog.Logger) *spool {
	s := &spool{log: log, slots: make(chan struct{}, maxSpoolDownloads), copies: map[remoteFile]*spooledCopy{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// use returns the copy of a file, whose user the caller then is. If there is none, it starts one with download, unless
// that is nil or there is no room.
func (s *spool) use(ctx context.Context, remote remoteFile, download func(context.Context) (io.ReadCloser, store.Object, error)) *spooledCopy {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.copies[remote]; c != nil {
		c.file.users.Add(1)
		return c
	}
	if download == nil {
		return nil
	}
	s.warnOfUse.Do(func() {
		s.log.Warn(fmt.Sprintf("%s: its server ignores requests for ranges, so whole shards are downloaded, and kept in %s until the run ends", remote.place.URL(remote.name), os.TempDir()))
	})
	if err := s.makeRoom(remote.size); err != nil {
		s.warnOfRepeats(err)
		return nil
	}
	c := &spooledCopy{file: s.file, start: s.file.size}
	s.copies[remote], s.file.size = c, s.file.size+remote.size
	c.file.users.Add(2)
	ctx = retry.WithMeter(s.ctx, retry.MeterOf(ctx)) // the download outlives the request that began it
	s.downloads.Go(func() {
		defer c.file.users.Done()
		s.slots <- struct{}{}
		defer func() { <-s.slots }()
		if err := routine.Recover(func() error { return c.fill(ctx, remote.size, download) }); err != nil {
			s.forget(remote)
			c.mu.Change(func() { c.err = err })
		}
	})
	return c
}

var errNoSpoolRoom = errors.New("it has too little room")

// makeRoom leaves at least as much of the disk free as the spool takes. Past that it starts afresh, which costs nothing
// to a command that reads one shard after another.
func (s *spool) makeRoom(size int64) error {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(os.TempDir(), &disk); err != nil {
		return err
	}
	free := int64(disk.Bavail) * int64(disk.Bsize) //nolint:unconvert // the field's type varies
	if s.file != nil && s.file.size+2*size <= free {
		return nil
	}
	if 2*size > free {
		return errNoSpoolRoom
	}
	if s.file != nil {
		s.warnOfRepeats(errNoSpoolRoom)
		s.dropFile()
	}
	file, err := scratch.Create("")
	if err == nil {
		s.file = &spoolFile{File: file}
	}
	return err
}

func (s *spool) warnOfRepeats(cause error) {
	s.warnOfEnd.Do(func() {
		s.log.Warn(fmt.Sprintf("%s cannot keep all the shards (%v), so some may be downloaded many times (set TMPDIR to a larger disk)", os.TempDir(), cause))
	})
}

func (s *spool) dropFile() {
	if file := s.file; file != nil {
		go func() {
			file.users.Wait()
			_ = file.Close() // its content is of no more use
		}()
	}
	s.file = nil
	clear(s.copies)
}

// forget has the next request download a file again, as after a failed checksum.
func (s *spool) forget(remote remoteFile) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.copies, remote)
}

func (s *spool) close() {
	s.cancel()
	s.downloads.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropFile()
}

func (c *spooledCopy) fill(ctx context.Context, size int64, download func(context.Context) (io.ReadCloser, store.Object, error)) error {
	body, object, err := download(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	c.mu.Change(func() { c.object = object })
	return copyExactly(c, body, size)
}

func (c *spooledCopy) Write(data []byte) (int, error) {
	n, err := c.file.WriteAt(data, c.start+c.received)
	c.mu.Change(func() { c.received += int64(n) })
	return n, err
}

// await returns how many bytes have arrived, once that is more than offset.
func (c *spooledCopy) await(ctx context.Context, offset int64) (int64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.mu.Await(ctx, func() bool { return c.received > offset || c.err != nil })
	if c.received > offset {
		return c.received, nil
	}
	return 0, cmp.Or(c.err, err)
}

// open ends the caller's use of the copy when it fails, or when the result is closed.
func (c *spooledCopy) open(ctx context.Context, offset, end int64) (io.ReadCloser, store.Object, error) {
	if _, err := c.await(ctx, 0); err != nil {
		c.file.users.Done()
		return nil, store.Object{}, err
	}
	return &spoolReader{ctx: ctx, copy: c, offset: offset, end: end}, c.object, nil
}

type spoolReader struct {
	ctx         context.Context
	copy        *spooledCopy
	offset, end int64
}

func (r *spoolReader) Read(p []byte) (int, error) {
	if r.offset >= r.end {
		return 0, io.EOF
	}
	received, err := r.copy.await(r.ctx, r.offset)
	if err != nil {
		return 0, err
	}
	n, err := r.copy.file.ReadAt(p[:min(int64(len(p)), min(received, r.end)-r.offset)], r.copy.start+r.offset)
	r.offset += int64(n)
	return n, err
}

func (r *spoolReader) Close() error {
	r.copy.file.users.Done()
	return nil
}

func copyExactly(to io.Writer, from io.Reader, size int64) error {
	_, err := io.CopyN(to, from, size)
	if err == io.EOF { //nolint:errorlint // a wrapped one is the source's own failure
		return io.ErrUnexpectedEOF
	}
	return err
}
