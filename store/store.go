// Package store is the interface to a place that holds shards, with folders and HTTP(S) behind it. Package s3 adds
// S3-compatible services.
//
// A store tries each call once and classifies its errors. Retrying is the caller's job.
package store

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"
)

// PartSize is the length of each part of an Upload but the last.
const PartSize = 8 << 20

// Store holds objects under a root. Names are relative to it and separated by slashes. It is safe for concurrent use.
type Store interface {
	// URL says where an object is, for messages and cache keys. It holds no secret.
	URL(name string) string
	// Stat describes an object.
	Stat(ctx context.Context, name string) (Object, error)
	// Get reads a range of an object, and describes the whole object. The body starts at exactly the offset asked for,
	// and may fail or end early; it stops when ctx is cancelled.
	Get(ctx context.Context, name string, wanted Range) (io.ReadCloser, Object, error)
	// List yields the objects directly in a folder ("" is the root), by name. A missing folder is empty. A listing that
	// is cut short ends with an error.
	List(ctx context.Context, folder string) iter.Seq2[Object, error]
	// Put stores a small object. Readers see all of it or none.
	Put(ctx context.Context, name string, data []byte) error
	// Begin starts to store a large object.
	Begin(ctx context.Context, name string) (Upload, error)
	// Delete removes an object. A missing one is no error.
	Delete(ctx context.Context, name string) error
	// Close frees idle connections.
	Close() error
}

// Upload is an object being stored in parts. Readers see none of it before Commit.
type Upload interface {
	// Put stores part n, counted from 0. Parts may come concurrently, in any order, and again after a failure.
	Put(ctx context.Context, n int, data []byte) error
	// Commit publishes the object, once every Put has succeeded.
	Commit(ctx context.Context) error
	// Abort discards the parts.
	Abort(ctx context.Context) error
}

// Object describes a stored object.
type Object struct {
	Name string
	Size int64 // -1 where a web server does not tell
	// Version changes when the content does. It is empty where the store cannot tell.
	Version string
}

// Range selects bytes of an object. The zero Range is all of it.
type Range struct {
	Offset int64
	Length int64 // 0 reads to the end
	// Version, if set, makes Get fail with ErrChanged when the object has another.
	Version string
}

// The classes of error, for errors.Is. Besides these there is Transient; any other error is final.
var (
	ErrNotFound    = errors.New("not found")
	ErrDenied      = errors.New("access denied")
	ErrChanged     = errors.New("the object has changed")
	ErrUnsupported = errors.New("not supported by this kind of store")
)

// Transient wraps a failure that a later try may not meet.
type Transient struct {
	Err error
	// RetryAfter is how long the server asked us to wait, or 0.
	RetryAfter time.Duration
}

func (e *Transient) Error() string { return e.Err.Error() }
func (e *Transient) Unwrap() error { return e.Err }
