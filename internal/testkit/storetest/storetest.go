// Package storetest is the one suite that every store must pass.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/store"
)

// Run tests an empty store. For a read-only one, writable is another way to the same objects; else it is the same.
func Run(t *testing.T, s, writable store.Store) {
	RunPinned(t, func() store.Store { return s }, writable)
}

// RunPinned is Run for a store that keeps to the objects as they were when it was opened. open is called after each change.
func RunPinned(t *testing.T, open func() store.Store, writable store.Store) {
	t.Run("reading", func(t *testing.T) { reading(t, open, writable) })
	s, canList := open(), true
	for _, err := range s.List(t.Context(), "") {
		canList = s == writable || !errors.Is(err, store.ErrUnsupported)
	}
	if canList {
		t.Run("listing", func(t *testing.T) { listing(t, open, writable) })
	}
	if s == writable {
		t.Run("uploading", func(t *testing.T) { uploading(t, s) })
		return
	}
	_, err := s.Begin(t.Context(), "x")
	for _, err := range []error{err, s.Put(t.Context(), "x", nil), s.Delete(t.Context(), "x")} {
		check.True(t, errors.Is(err, store.ErrUnsupported), "writing: %v", err)
	}
}

func get(ctx context.Context, s store.Store, name string, part store.Range) ([]byte, store.Object, error) {
	body, object, err := s.Get(ctx, name, part)
	if err != nil {
		return nil, object, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	return data, object, err
}

func reading(t *testing.T, open func() store.Store, writable store.Store) {
	ctx := t.Context()
	const name = "read/größe a+b#1%20?.tar"
	check.NoError(t, writable.Put(ctx, name, []byte("0123456789")))
	s := open()
	object, err := s.Stat(ctx, name)
	check.NoError(t, err)
	check.True(t, object.Name == name && object.Size == 10 && object.Version != "", "Stat: %+v", object)

	for part, want := range map[store.Range]string{
		{}: "0123456789", {Length: 1}: "0", {Offset: 3, Length: 4}: "3456", {Offset: 7}: "789", {Offset: 8, Length: 50}: "89",
		{Offset: 9, Length: 1, Version: object.Version}: "9",
	} {
		data, described, err := get(ctx, s, name, part)
		check.NoError(t, err)
		check.Equal(t, string(data), want)
		check.Equal(t, described, object)
	}

	check.NoError(t, writable.Put(ctx, name, []byte("other")))
	_, _, err = get(ctx, open(), name, store.Range{Offset: 1, Length: 2, Version: object.Version})
	check.True(t, errors.Is(err, store.ErrChanged), "a replaced object: %v", err)

	check.NoError(t, writable.Put(ctx, "read/empty", nil))
	s = open()
	object, err = s.Stat(ctx, "read/empty")
	check.NoError(t, err)
	check.Equal(t, object.Size, 0)

	_, statErr := s.Stat(ctx, "read/missing")
	_, _, err = get(ctx, s, "read/missing", store.Range{})
	check.True(t, errors.Is(err, store.ErrNotFound) && errors.Is(statErr, store.ErrNotFound), "a missing object: %v, %v", err, statErr)

	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	_, _, err = get(cancelled, s, name, store.Range{})
	check.True(t, errors.Is(err, context.Canceled), "a cancelled read: %v", err)
}

func list(t *testing.T, s store.Store, folder string) (names []string) {
	for object, err := range s.List(t.Context(), folder) {
		check.NoError(t, err)
		names = append(names, object.Name)
	}
	return names
}

func listing(t *testing.T, open func() store.Store, writable store.Store) {
	for _, name := range []string{"list/b", "list/a", "list/deep/c", "listing"} {
		check.NoError(t, writable.Put(t.Context(), name, []byte(name)))
	}
	s := open()
	for listed, err := range s.List(t.Context(), "list") {
		check.NoError(t, err)
		_, described, err := get(t.Context(), s, listed.Name, store.Range{})
		check.NoError(t, err)
		check.Equal(t, listed, described)
	}
	check.Equal(t, list(t, s, "list"), []string{"list/a", "list/b"})
	check.Equal(t, list(t, s, ""), []string{"listing"})
	check.Equal(t, list(t, s, "missing"), nil)
	for range 2 {
		check.NoError(t, writable.Delete(t.Context(), "list/a"))
	}
	check.Equal(t, list(t, open(), "list"), []string{"list/b"})

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	var last error
	for _, last = range s.List(cancelled, "list") {
		continue
	}
	check.True(t, errors.Is(last, context.Canceled), "a cancelled listing ended with %v", last)
}

func uploading(t *testing.T, s store.Store) {
	ctx := t.Context()
	content := make([]byte, store.PartSize+100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	parts := slices.Collect(slices.Chunk(content, store.PartSize))

	upload, err := s.Begin(ctx, "up/whole")
	check.NoError(t, err)
	for _, n := range []int{1, 0, 1} {
		check.NoError(t, upload.Put(ctx, n, parts[n]))
	}
	_, err = s.Stat(ctx, "up/whole")
	check.True(t, errors.Is(err, store.ErrNotFound), "before Commit: %v", err)
	check.NoError(t, upload.Commit(ctx))
	data, _, err := get(ctx, s, "up/whole", store.Range{})
	check.NoError(t, err)
	check.True(t, bytes.Equal(data, content), "the upload reads back differently")

	upload, err = s.Begin(ctx, "up/aborted")
	check.NoError(t, err)
	check.NoError(t, upload.Put(ctx, 0, parts[1]))
	check.NoError(t, upload.Abort(ctx))
	check.Equal(t, list(t, s, "up"), []string{"up/whole"})
}
