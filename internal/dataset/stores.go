package dataset

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/fetch/retry"
	"github.com/shardctl/shardctl/internal/stores/azure"
	"github.com/shardctl/shardctl/internal/stores/gcs"
	"github.com/shardctl/shardctl/internal/stores/hub"
	"github.com/shardctl/shardctl/internal/stores/memory"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/store"
)

// storeKinds has a line for each kind of remote store, by the scheme of its URLs.
var storeKinds = map[string]storeKind{
	"az": {splitBucketURL, func(_ context.Context, root string, s *Stores) (store.Store, error) {
		return azure.Open(root, s.S3.Anonymous)
	}},
	"gs": {splitBucketURL, func(_ context.Context, root string, s *Stores) (store.Store, error) {
		return gcs.Open(root, gcs.Options{Anonymous: s.S3.Anonymous, RequesterPays: s.S3.RequesterPays})
	}},
	"hf": {hub.Split, func(_ context.Context, root string, s *Stores) (store.Store, error) {
		return hub.Open(root, s.S3.Anonymous)
	}},
	"http":  {splitWebURL, openWeb},
	"https": {splitWebURL, openWeb},
	"s3": {splitBucketURL, func(ctx context.Context, root string, s *Stores) (store.Store, error) {
		return s3.Open(ctx, root, s.S3)
	}},
}

type storeKind struct {
	// split cuts a location into the root of a store, which is opened once, and the path within it.
	split func(location string, isFile bool) (root, name string, err error)
	open  func(ctx context.Context, root string, settings *Stores) (store.Store, error)
}

var localFolders = storeKind{splitLocalPath, func(_ context.Context, root string, _ *Stores) (store.Store, error) { return store.Folder(root) }}

var inMemory = storeKind{splitBucketURL, func(_ context.Context, root string, _ *Stores) (store.Store, error) { return memory.Open(root) }}

// Stores opens each store once. It is not safe for concurrent use.
type Stores struct {
	S3  s3.Options
	Log *slog.Logger
	// CacheDir is a cache, besides the default one, that may keep the indexes of folders which cannot be written to.
	CacheDir string

	open map[string]store.Store
}

// Close closes the stores.
func (s *Stores) Close() {
	for _, opened := range s.open {
		_ = opened.Close() // only idle connections
	}
}

var scheme = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)

// Folder returns the folder at a location.
func (s *Stores) Folder(ctx context.Context, location string) (Place, error) {
	place, _, err := s.locate(ctx, location, false)
	return place, err
}

// File returns the folder that the file at a location is in, and its name.
func (s *Stores) File(ctx context.Context, location string) (Place, string, error) {
	return s.locate(ctx, location, true)
}

// locate returns the folder at a location or, for a file, the folder that it is in and its name.
func (s *Stores) locate(ctx context.Context, location string, isFile bool) (place Place, name string, err error) {
	location = strings.TrimPrefix(location, "file://")
	kind, isRemote := localFolders, false
	switch match := scheme.FindStringSubmatch(location); {
	case location == "":
		return Place{}, "", errors.New("the location is empty")
	case strings.HasPrefix(location, "pipe:"):
		return Place{}, "", errors.New("pipe: sources are not run; give the shards' URL itself")
	case strings.HasPrefix(location, memory.Scheme):
		kind = inMemory
	case match != nil:
		if kind, isRemote = storeKinds[match[1]]; !isRemote {
			return Place{}, "", fmt.Errorf("%s is not supported; use a folder or %s:// (--endpoint names an S3-compatible service)", match[0], strings.Join(slices.Sorted(maps.Keys(storeKinds)), "://, "))
		}
	}
	var root string
	if root, place.Dir, err = kind.split(location, isFile); err != nil {
		return Place{}, "", err
	}
	if isFile {
		cut := strings.LastIndexByte(place.Dir, '/')
		place.Dir, name = place.Dir[:max(cut, 0)], place.Dir[cut+1:]
	}
	if place.Store = s.open[root]; place.Store != nil {
		return place, name, nil
	}
	if place.Store, err = kind.open(ctx, root, s); err != nil {
		return Place{}, "", err
	}
	if isRemote {
		place.Store = retry.Wrap(place.Store, s.Log)
	}
	if s.open == nil {
		s.open = map[string]store.Store{}
	}
	s.open[root] = place.Store
	return place, name, nil
}

func splitLocalPath(location string, _ bool) (root, name string, err error) {
	absolute, err := filepath.Abs(location)
	return "/", strings.TrimPrefix(absolute, "/"), err
}

// splitBucketURL splits scheme://bucket/key after the bucket.
func splitBucketURL(location string, _ bool) (root, name string, err error) {
	scheme, rest, _ := strings.Cut(location, "://")
	bucket, key, _ := strings.Cut(rest, "/")
	return scheme + "://" + bucket, strings.TrimRight(key, "/"), nil
}

func openWeb(_ context.Context, root string, _ *Stores) (store.Store, error) { return store.HTTP(root) }

// splitWebURL leaves the folder as it was typed, since servers tell "%2F" from "/".
func splitWebURL(location string, isFile bool) (root, name string, err error) {
	parsed, err := url.Parse(location)
	if err != nil {
		return "", "", errors.New("not a valid http or https URL")
	}
	if isFile {
		folder, base := path.Split(parsed.EscapedPath())
		name, _ = url.PathUnescape(base)
		parsed.Path, _ = url.PathUnescape(folder)
		parsed.RawPath = folder
	}
	return parsed.String(), name, nil
}

func isWebURL(location string) bool {
	return strings.HasPrefix(location, "http://") || strings.HasPrefix(location, "https://")
}
