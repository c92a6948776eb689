package dataset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/fetch/retry"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/store"
)

// Place is a folder in a store.
type Place struct {
	Store store.Store
	Dir   string
}

// Path is the store's name for a file in the folder.
func (p Place) Path(name string) string {
	if p.Dir == "" || name == "" {
		return p.Dir + name
	}
	return p.Dir + "/" + name
}

// URL says where a file in the folder is, without secrets.
func (p Place) URL(name string) string { return p.Store.URL(p.Path(name)) }

// IsRemote reports whether reading goes over the network.
func (p Place) IsRemote() bool {
	_, remote := p.Store.(*retry.Store)
	return remote
}

// identity is URL, told apart from the same on another S3 service.
func (p Place) identity(name string) string {
	if remote, ok := p.Store.(*retry.Store); ok {
		if bucket, ok := remote.Store.(interface{ Endpoint() string }); ok {
			return p.URL(name) + " at " + bucket.Endpoint()
		}
	}
	return p.URL(name)
}

// Read returns a whole file of at most limit bytes.
func (p Place) Read(ctx context.Context, name string, limit int64) ([]byte, error) {
	body, object, err := p.Store.Get(ctx, p.Path(name), store.Range{})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var data []byte
	if object.Size <= limit {
		data, err = io.ReadAll(io.LimitReader(body, limit+1))
	}
	if max(object.Size, int64(len(data))) > limit {
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", limit>>20)
	}
	return data, err
}

// Manifest reads a set's manifest. It is nil where there is none.
func (p Place) Manifest(ctx context.Context, set string) (*catalog.Manifest, error) {
	const triesForDamage = 12 // the damage may be the link's
	for try := 1; ; try++ {
		data, err := p.Read(ctx, catalog.ManifestName(set), catalog.MaxManifestBytes)
		if errors.Is(err, store.ErrNotFound) {
			return nil, nil
		}
		var manifest *catalog.Manifest
		if err == nil {
			manifest, err = catalog.ParseManifest(data)
		}
		if err == nil {
			return manifest, nil
		}
		if !errors.Is(err, catalog.ErrDamagedManifest) || !p.IsRemote() || try == triesForDamage {
			return nil, fmt.Errorf("%s: %w", p.URL(catalog.ManifestName(set)), err)
		}
	}
}

// PutManifest writes a set's manifest.
func (p Place) PutManifest(ctx context.Context, set string, manifest *catalog.Manifest) error {
	data, err := manifest.Encode()
	if err != nil {
		return err
	}
	return p.Put(ctx, catalog.ManifestName(set), data)
}

// Put writes a small file.
func (p Place) Put(ctx context.Context, name string, data []byte) error {
	if err := p.Store.Put(ctx, p.Path(name), data); err != nil {
		return fmt.Errorf("writing %s: %w", p.URL(name), err)
	}
	return nil
}

// Files describes up to limit files in a folder under the place, by base name. complete is false if there are more.
func (p Place) Files(ctx context.Context, folder string, limit int) (files map[string]store.Object, complete bool, err error) {
	files = map[string]store.Object{}
	for object, err := range p.Store.List(ctx, p.Path(folder)) {
		if err != nil {
			return nil, false, fmt.Errorf("%s: %w", p.URL(folder), err)
		}
		if len(files) == limit {
			return files, false, nil
		}
		files[path.Base(object.Name)] = object
	}
	return files, true, nil
}

// Stores opens each store once. It is not safe for concurrent use.
type Stores struct {
	S3  s3.Options
	Log *slog.Logger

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
	var root string
	var open func() (store.Store, error)
	location = strings.TrimPrefix(location, "file://")
	switch match := scheme.FindStringSubmatch(location); {
	case location == "":
		return Place{}, "", errors.New("the location is empty")
	case strings.HasPrefix(location, "pipe:"):
		return Place{}, "", errors.New("pipe: sources are not run; give the s3:// or http(s):// URL itself")
	case match == nil:
		absolute, err := filepath.Abs(location)
		if err != nil {
			return Place{}, "", err
		}
		root, place.Dir, open = "/", absolute[1:], func() (store.Store, error) { return store.Folder("/") }
	case match[1] == "s3":
		bucket, key, _ := strings.Cut(location[len(match[0]):], "/")
		root, place.Dir = match[0]+bucket, strings.TrimRight(key, "/")
		open = func() (store.Store, error) { return s3.Open(ctx, root, s.S3) }
	case match[1] == "http" || match[1] == "https":
		if root, place.Dir, err = splitWebURL(location, isFile); err != nil {
			return Place{}, "", err
		}
		open = func() (store.Store, error) { return store.HTTP(root) }
	default:
		return Place{}, "", fmt.Errorf("%s is not supported; use a folder, s3:// (with --endpoint for other services) or http(s)://", match[0])
	}
	if isFile {
		cut := strings.LastIndexByte(place.Dir, '/')
		place.Dir, name = place.Dir[:max(cut, 0)], place.Dir[cut+1:]
	}
	if place.Store = s.open[root]; place.Store != nil {
		return place, name, nil
	}
	if place.Store, err = open(); err != nil {
		return Place{}, "", err
	}
	if root != "/" {
		place.Store = retry.Wrap(place.Store, s.Log)
	}
	if s.open == nil {
		s.open = map[string]store.Store{}
	}
	s.open[root] = place.Store
	return place, name, nil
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

// looksLikeFile tells a shard from a folder without a request.
func looksLikeFile(location string) bool {
	if strings.HasPrefix(location, "http://") || strings.HasPrefix(location, "https://") {
		location, _, _ = strings.Cut(location, "?")
	} else if info, err := os.Stat(strings.TrimPrefix(location, "file://")); err == nil {
		return !info.IsDir()
	}
	return !strings.HasSuffix(location, "/") && catalog.IsShardName(location)
}
