package publish

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/store"
)

// ErrLockLost means that another writer took this one for dead.
var ErrLockLost = errors.New("this writer was suspended or cut off for too long, and another has taken over the destination")

// The abilities that some stores have.
type (
	// retrier puts a layer between its retries and its store.
	retrier interface {
		Around(func(store.Store) store.Store) store.Store
	}
	// localFolder puts a writer's ID into the names of its half-written files.
	localFolder interface {
		ForWriter(id string, waitsForDisk bool) store.Store
	}
	// copier copies an object to a name that is free, without reading it.
	copier interface {
		Copy(ctx context.Context, from, to string) error
	}
)

// guard makes l.Place. The guard lies beneath the retries, so that each try is checked.
func (l *Lock) guard(noFsync bool) {
	wrap := func(inner store.Store) store.Store {
		l.guarded = &guardedStore{inner, l.unguarded.Path(l.name.file(lockEnding)), l.name.job != ""}
		return l.guarded
	}
	l.Place = l.unguarded
	switch s := l.Store.(type) {
	case retrier:
		l.Store = s.Around(wrap)
	case localFolder:
		l.Store, l.unguarded.Store = wrap(s.ForWriter(l.name.id, !noFsync)), s.ForWriter(l.name.id, false)
	default:
		l.Store = wrap(s)
	}
}

// guardedStore makes sure before each change that its lock file is still there.
//
// A writer can be suspended just after that check. So shards and manifests, however small, are first uploaded and
// then checked and committed. Whoever takes over discards such uploads, and the late commit fails.
type guardedStore struct {
	store.Store
	lockFile string
	isPart   bool
}

func (g *guardedStore) check(ctx context.Context) error {
	body, _, err := g.Get(ctx, g.lockFile, store.Range{}) // NFS may answer a Stat from its cache
	if errors.Is(err, store.ErrNotFound) {
		return ErrLockLost
	} else if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, body) // lets the connection be used again
	return body.Close()
}

func (g *guardedStore) Delete(ctx context.Context, name string) error {
	if err := g.check(ctx); err != nil {
		return err
	}
	return g.Store.Delete(ctx, name)
}

func (g *guardedStore) Copy(ctx context.Context, from, to string) error {
	inner, canCopy := g.Store.(copier)
	if !canCopy {
		return store.ErrUnsupported
	}
	if err := g.check(ctx); err != nil {
		return err
	}
	return inner.Copy(ctx, from, to)
}

func (g *guardedStore) Put(ctx context.Context, name string, data []byte) error {
	if strings.HasSuffix(name, catalog.IndexEnding) { // named after its content, so it can replace nothing else
		return g.Store.Put(ctx, name, data)
	}
	// Parts all write the same manifest, and would discard each other's uploads of it.
	isManifest := strings.HasSuffix(name, ".json") && !g.isPart
	if !isManifest && !catalog.IsShardName(catalog.UsualName(path.Base(name))) {
		if err := g.check(ctx); err != nil {
			return err
		}
		return g.Store.Put(ctx, name, data)
	}
	upload, err := g.Begin(ctx, name)
	if err != nil {
		return err
	}
	if err = upload.Put(ctx, 0, data); err == nil {
		err = upload.Commit(ctx)
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = upload.Abort(ctx) // if this fails, the next upload of the object clears it
		return err
	}
	if isManifest { // a writer that took over may have read the manifest just before
		return g.check(ctx)
	}
	return nil
}

func (g *guardedStore) Begin(ctx context.Context, name string) (store.Upload, error) {
	if err := g.check(ctx); err != nil {
		return nil, err
	}
	upload, err := g.Store.Begin(ctx, name)
	if err != nil {
		return nil, err
	}
	return guardedUpload{upload, g}, nil
}

type guardedUpload struct {
	store.Upload
	store *guardedStore
}

func (u guardedUpload) Put(ctx context.Context, n int, data []byte) error {
	return u.explain(ctx, u.Upload.Put(ctx, n, data))
}

func (u guardedUpload) Commit(ctx context.Context) error {
	if err := u.store.check(ctx); err != nil {
		return err
	}
	return u.explain(ctx, u.Upload.Commit(ctx))
}

// explain blames the lost lock for an upload that has vanished, of which each store tells in its own way.
func (u guardedUpload) explain(ctx context.Context, err error) error {
	if _, isTransient := errors.AsType[*store.Transient](err); err != nil && !isTransient {
		return cmp.Or(u.store.check(ctx), err)
	}
	return err
}
