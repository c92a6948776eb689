// Package s3 is the store.Store of Amazon S3 and compatible services. It finds the endpoint, region and credentials
// as the AWS CLI does.
package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/internal/stores/remote"
	"github.com/shardctl/shardctl/store"
)

// Open returns the store under s3://bucket/prefix. It sends no request.
func Open(ctx context.Context, url string, opts Options) (store.Store, error) {
	rest, ok := strings.CutPrefix(url, "s3://")
	name, prefix, _ := strings.Cut(rest, "/")
	if !ok {
		return nil, fmt.Errorf("%q does not start with s3://", url)
	}
	if strings.ContainsAny(name, "@?") { // not repeated here, as it may be a secret
		return nil, errors.New("an s3:// URL holds no credentials (set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)")
	}
	if err := s3utils.CheckValidBucketName(name); err != nil {
		return nil, fmt.Errorf("bucket %q: %w", name, err)
	}
	settings, err := resolve(ctx, opts)
	if err != nil {
		return nil, err
	}
	prefix = strings.TrimRight(prefix, "/")
	if prefix != "" {
		prefix += "/"
	}
	b := &bucket{name: name, prefix: prefix, settings: settings}
	return b, b.connect(cmp.Or(s3utils.GetRegionFromURL(*settings.endpoint), settings.region))
}

func (b *bucket) URL(name string) string { return "s3://" + b.name + "/" + b.prefix + name }

// Endpoint implements retry.Hosted.
func (b *bucket) Endpoint() string { return b.settings.endpoint.Host }

func (b *bucket) Close() error {
	b.settings.transport.CloseIdleConnections()
	return nil
}

func (b *bucket) Stat(ctx context.Context, name string) (object store.Object, err error) {
	err = b.call(ctx, func(ctx context.Context, core *minio.Core) error {
		info, err := core.StatObject(ctx, b.name, b.prefix+name, minio.StatObjectOptions{})
		object = store.Object{Name: name, Size: info.Size, Version: info.ETag}
		return err
	})
	return object, b.explainDenial(ctx, name, err)
}

func (b *bucket) Get(ctx context.Context, name string, part store.Range) (io.ReadCloser, store.Object, error) {
	var (
		body   io.ReadCloser
		info   minio.ObjectInfo
		header http.Header
	)
	err := b.call(ctx, func(ctx context.Context, core *minio.Core) (err error) {
		var opts minio.GetObjectOptions
		if value := httpx.RangeHeader(part.Offset, part.Length); value != "" {
			opts.Set("Range", value)
		}
		body, info, header, err = core.GetObject(ctx, b.name, b.prefix+name, opts)
		return err
	})
	if err != nil {
		return nil, store.Object{}, b.explainDenial(ctx, name, err)
	}
	return remote.Body(body, header, store.Object{Name: name, Version: info.ETag}, part)
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	err := b.call(ctx, func(ctx context.Context, core *minio.Core) error {
		return core.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{})
	})
	if errors.Is(err, store.ErrNotFound) { // Google Cloud Storage says so, where S3 reports success
		return nil
	}
	return err
}
