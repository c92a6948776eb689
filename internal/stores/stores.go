// Package stores finds the store of a location. Its subpackages are the kinds of stores, and what they share.
package stores

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/stores/azure"
	"github.com/shardctl/shardctl/internal/stores/gcs"
	"github.com/shardctl/shardctl/internal/stores/hub"
	"github.com/shardctl/shardctl/internal/stores/memory"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/store"
)

// storeKinds has a line for each kind of remote store, by the scheme of its URLs.
var storeKinds = map[string]storeKind{
	"az": {splitBucketURL, func(_ context.Context, root string, opts s3.Options) (store.Store, error) {
		return azure.Open(root, opts.Anonymous)
	}},
	"gs": {splitBucketURL, func(_ context.Context, root string, opts s3.Options) (store.Store, error) {
		return gcs.Open(root, gcs.Options{Anonymous: opts.Anonymous, RequesterPays: opts.RequesterPays})
	}},
	"hf": {hub.Split, func(_ context.Context, root string, opts s3.Options) (store.Store, error) {
		return hub.Open(root, opts.Anonymous)
	}},
	"http":  {splitWebURL, openWeb},
	"https": {splitWebURL, openWeb},
	"s3":    {splitBucketURL, s3.Open},
}

type storeKind struct {
	// split cuts a location into the root of a store, which is opened once, and the path within it.
	split func(location string, isFile bool) (root, name string, err error)
	open  func(ctx context.Context, root string, opts s3.Options) (store.Store, error)
}

var localFolders = storeKind{splitLocalPath, func(_ context.Context, root string, _ s3.Options) (store.Store, error) { return store.Folder(root) }}

var inMemory = storeKind{splitBucketURL, func(_ context.Context, root string, _ s3.Options) (store.Store, error) { return memory.Open(root) }}

// Opener opens each store once. It is not safe for concurrent use.
type Opener struct{ open map[string]store.Store }

// Close closes the stores.
func (o *Opener) Close() {
	for _, opened := range o.open {
		_ = opened.Close() // only idle connections
	}
}

var scheme = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)

// Locate returns the store of a file or folder, and its path there.
func (o *Opener) Locate(ctx context.Context, location string, isFile bool, opts s3.Options, log *slog.Logger) (store.Store, string, error) {
	location = strings.TrimPrefix(location, "file://")
	kind, isRemote := localFolders, false
	switch match := scheme.FindStringSubmatch(location); {
	case location == "":
		return nil, "", errors.New("the location is empty")
	case strings.HasPrefix(location, "pipe:"):
		return nil, "", errors.New("pipe: sources are not run; give the shards' URL itself")
	case strings.HasPrefix(location, memory.Scheme):
		kind = inMemory
	case match != nil:
		kind, isRemote = storeKinds[match[1]]
		if !isRemote {
			return nil, "", setting.Errorf("%s is not supported; use a folder or %s:// ({endpoint} names an S3-compatible service)", match[0], strings.Join(slices.Sorted(maps.Keys(storeKinds)), "://, "))
		}
	}
	root, name, err := kind.split(location, isFile)
	if err != nil || o.open[root] != nil {
		return o.open[root], name, err
	}
	opened, err := kind.open(ctx, root, opts)
	if err != nil {
		return nil, "", err
	}
	if isRemote {
		opened = retry.Wrap(opened, log)
	}
	if o.open == nil {
		o.open = map[string]store.Store{}
	}
	o.open[root] = opened
	return opened, name, nil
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

func openWeb(_ context.Context, root string, _ s3.Options) (store.Store, error) {
	return store.HTTP(root)
}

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

// WithoutRevision gives all revisions of a location one name. Only the Hub has them.
func WithoutRevision(location string) string { return hub.WithoutRevision(location) }
