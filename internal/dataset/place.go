package dataset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path"
	"strings"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/sys/routine"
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

// below is a folder under the place. Its path may be empty, or end in a slash.
func (p Place) below(folder string) Place {
	return Place{p.Store, p.Path(strings.TrimSuffix(folder, "/"))}
}

// URL says where a file in the folder is, without secrets.
func (p Place) URL(name string) string { return p.Store.URL(p.Path(name)) }

// remote is what a store can do once package retry has wrapped it, as it does all but local folders.
type remote interface {
	retry.Hosted
	Entries(ctx context.Context, folder string, recursive bool) iter.Seq2[store.Object, error]
	Trust()
}

// IsRemote reports whether reading goes over the network.
func (p Place) IsRemote() bool {
	_, isRemote := p.Store.(remote)
	return isRemote
}

// IsReadOnly reports whether the store is of a kind that cannot be written to.
func (p Place) IsReadOnly() bool {
	remote, ok := p.Store.(retry.ReadOnly)
	return ok && remote.IsReadOnly()
}

// identity is URL, told apart from the same on another service.
func (p Place) identity(name string) string {
	if hosted, ok := p.Store.(retry.Hosted); ok && hosted.Endpoint() != "" {
		return p.URL(name) + " at " + hosted.Endpoint()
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

// Tree yields the objects at any depth under a folder in a bucket, in no order, with the empty ones that stand for folders.
func (p Place) Tree(ctx context.Context) iter.Seq2[store.Object, error] {
	if bucket, ok := p.Store.(remote); ok {
		return bucket.Entries(ctx, p.Dir, true)
	}
	return func(yield func(store.Object, error) bool) { yield(store.Object{}, store.ErrUnsupported) }
}

// subfolders names up to limit of the folders directly in the place, leaving out hidden ones.
func (p Place) subfolders(ctx context.Context, limit int) (names []string, err error) {
	bucket, ok := p.Store.(remote)
	if !ok {
		entries, _ := os.ReadDir(p.URL("")) // a missing folder is empty
		for _, entry := range entries {
			if len(names) == limit || entry.Type().IsRegular() || isHidden(entry.Name()) {
				continue
			}
			if info, err := os.Stat(p.URL(entry.Name())); err == nil && info.IsDir() { // it may be a link to one
				names = append(names, entry.Name())
			}
		}
		return names, nil
	}
	for entry, err := range bucket.Entries(ctx, p.Dir, false) {
		if err != nil || len(names) == limit {
			return names, err
		}
		if folder, ok := strings.CutSuffix(entry.Name, "/"); ok && folder != p.Dir && !isHidden(path.Base(folder)) {
			names = append(names, path.Base(folder))
		}
	}
	return names, nil
}

func isHidden(name string) bool { return strings.HasPrefix(name, ".") }

// Delete deletes files of the folder, several at once.
func (p Place) Delete(ctx context.Context, names []string) error {
	return routine.Each(ctx, 16, names, func(ctx context.Context, _ int, name string) error {
		if err := p.Store.Delete(ctx, p.Path(name)); err != nil {
			return fmt.Errorf("deleting %s: %w", p.URL(name), err)
		}
		return nil
	})
}
