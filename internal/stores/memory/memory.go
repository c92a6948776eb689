// Package memory is a store for small datasets that one part of this process writes and another reads.
package memory

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"io"
	"iter"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/shardctl/shardctl/store"
)

// Scheme begins a Store's location.
const Scheme = "memory://"

var stores sync.Map // by location

// Store implements store.Store. It must be filled before anything reads it.
type Store struct {
	Location string
	label    string
	objects  map[string][]byte
}

// New returns an empty store. Messages name all its objects by the label.
func New(label string) *Store {
	s := &Store{Scheme + rand.Text(), label, map[string][]byte{}}
	stores.Store(s.Location, s)
	return s
}

// Open finds a store that has not been removed.
func Open(location string) (store.Store, error) {
	if s, isFound := stores.Load(location); isFound {
		return s.(*Store), nil
	}
	return nil, store.ErrNotFound
}

// Remove frees the store once its readers are gone.
func (s *Store) Remove() { stores.Delete(s.Location) }

// URL implements store.Store.
func (s *Store) URL(string) string { return s.label }

// Stat implements store.Store.
func (s *Store) Stat(_ context.Context, name string) (store.Object, error) {
	data, isFound := s.objects[name]
	if !isFound {
		return store.Object{}, store.ErrNotFound
	}
	return store.Object{Name: name, Size: int64(len(data)), Version: s.Location}, nil
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, name string, wanted store.Range) (io.ReadCloser, store.Object, error) {
	object, err := s.Stat(ctx, name)
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(s.objects[name]), wanted.Offset, cmp.Or(wanted.Length, object.Size))), object, err
}

// List implements store.Store.
func (s *Store) List(ctx context.Context, folder string) iter.Seq2[store.Object, error] {
	return func(yield func(store.Object, error) bool) {
		for _, name := range slices.Sorted(maps.Keys(s.objects)) {
			if path.Dir(name) == path.Clean(folder) && !yield(s.Stat(ctx, name)) {
				return
			}
		}
	}
}

// Put implements store.Store. It keeps data itself.
func (s *Store) Put(_ context.Context, name string, data []byte) error {
	s.objects[name] = data
	return nil
}

// Begin implements store.Store.
func (s *Store) Begin(context.Context, string) (store.Upload, error) {
	return nil, store.ErrUnsupported
}

// Delete implements store.Store.
func (s *Store) Delete(context.Context, string) error { return store.ErrUnsupported }

// Close implements store.Store.
func (s *Store) Close() error { return nil }
