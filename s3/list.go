package s3

import (
	"context"
	"errors"
	"iter"
	"path"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/shardctl/shardctl/internal/stores/remote"
	"github.com/shardctl/shardctl/store"
)

func (b *bucket) List(ctx context.Context, folder string) iter.Seq2[store.Object, error] {
	return remote.List(ctx, folder, b.ListPage)
}

// ListPage implements retry.Pager.
func (b *bucket) ListPage(ctx context.Context, folder string, recursive bool, token string) (page []store.Object, next string, err error) {
	prefix, delimiter := b.prefix, "/"
	if folder != "" {
		prefix += path.Clean(folder) + "/"
	}
	if recursive {
		delimiter = ""
	}
	result, err := b.listKeys(ctx, prefix, delimiter, token, 0)
	if err != nil {
		return nil, "", err
	}
	for _, info := range result.Contents {
		page = append(page, store.Object{Name: strings.TrimPrefix(info.Key, b.prefix), Size: info.Size, Version: trimETag(info.ETag)})
	}
	for _, below := range result.CommonPrefixes {
		page = append(page, store.Object{Name: strings.TrimPrefix(below.Prefix, b.prefix)})
	}
	if result.IsTruncated {
		next = result.NextContinuationToken
	}
	return page, next, nil
}

func trimETag(etag string) string { return strings.TrimSuffix(strings.TrimPrefix(etag, `"`), `"`) }

// listKeys makes one request. minio-go's only call for one page takes no context, so it gets a client of its own,
// whose transport has the context.
func (b *bucket) listKeys(ctx context.Context, prefix, delimiter, token string, limit int) (result minio.ListBucketV2Result, err error) {
	err = b.call(ctx, func(ctx context.Context, _ *minio.Core) error {
		if creds := b.settings.creds; creds != nil { // fetched here, where the wait can be cancelled
			if _, err := creds.GetWithContext(&credentials.CredContext{Context: ctx}); err != nil {
				return err
			}
		}
		core, err := b.newCore(transport{settings: b.settings, region: b.client.Load().region, ctx: ctx})
		if err == nil {
			result, err = core.ListObjectsV2(b.name, prefix, "", token, delimiter, limit)
		}
		return err
	})
	return result, err
}

// explainDenial finds out whether an object that was denied is missing. Ceph can answer 403 for a missing key even to
// those who may list the bucket.
func (b *bucket) explainDenial(ctx context.Context, name string, err error) error {
	if _, lacksCredentials := errors.AsType[*credentialsError](err); lacksCredentials || !errors.Is(err, store.ErrDenied) {
		return err
	}
	key := b.prefix + name
	first, listErr := b.listKeys(ctx, key, "", "", 1) // a key sorts before all others that begin with it
	_, isTransient := errors.AsType[*store.Transient](listErr)
	switch {
	case isTransient || ctx.Err() != nil && listErr != nil:
		return listErr
	case listErr != nil, len(first.Contents) > 0 && first.Contents[0].Key == key, len(first.Contents) == 0 && first.IsTruncated:
		return err
	}
	return store.ErrNotFound
}
