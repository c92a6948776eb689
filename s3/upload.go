package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/minio/minio-go/v7"

	"github.com/shardctl/shardctl/store"
)

const maxParts = 10000

// contentMD5 is the upload checksum that every service verifies. It goes with DisableContentSha256, since some
// services save the framing of signed chunks into the object.
func contentMD5(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (b *bucket) Put(ctx context.Context, name string, data []byte) error {
	return b.call(ctx, func(ctx context.Context, core *minio.Core) error {
		_, err := core.PutObject(ctx, b.name, b.prefix+name, bytes.NewReader(data), int64(len(data)), contentMD5(data), "", minio.PutObjectOptions{DisableContentSha256: true})
		return err
	})
}

// Begin first discards unfinished uploads of the same object, which a killed process leaves and S3 goes on billing.
func (b *bucket) Begin(ctx context.Context, name string) (store.Upload, error) {
	u := &upload{bucket: b, key: b.prefix + name, parts: map[int]minio.CompletePart{}}
	err := b.call(ctx, func(ctx context.Context, core *minio.Core) (err error) {
		_ = core.RemoveIncompleteUpload(ctx, b.name, u.key) // needs a permission that writing does not
		u.id, err = core.NewMultipartUpload(ctx, b.name, u.key, minio.PutObjectOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	return u, nil
}

type upload struct {
	bucket  *bucket
	key, id string

	mu    sync.Mutex
	parts map[int]minio.CompletePart
}

func (u *upload) Put(ctx context.Context, n int, data []byte) error {
	if n >= maxParts {
		return fmt.Errorf("it is larger than the limit of %d GiB for an object", maxParts*store.PartSize>>30)
	}
	return u.bucket.call(ctx, func(ctx context.Context, core *minio.Core) error {
		part, err := core.PutObjectPart(ctx, u.bucket.name, u.key, u.id, n+1, bytes.NewReader(data), int64(len(data)),
			minio.PutObjectPartOptions{Md5Base64: contentMD5(data), DisableContentSha256: true})
		if err == nil {
			u.mu.Lock()
			defer u.mu.Unlock()
			u.parts[n] = minio.CompletePart{PartNumber: n + 1, ETag: part.ETag}
		}
		return err
	})
}

func (u *upload) Commit(ctx context.Context) error {
	parts := slices.SortedFunc(maps.Values(u.parts), func(a, b minio.CompletePart) int { return a.PartNumber - b.PartNumber })
	return u.bucket.call(ctx, func(ctx context.Context, core *minio.Core) error {
		_, err := core.CompleteMultipartUpload(ctx, u.bucket.name, u.key, u.id, parts, minio.PutObjectOptions{})
		return err
	})
}

func (u *upload) Abort(ctx context.Context) error {
	return u.bucket.call(ctx, func(ctx context.Context, core *minio.Core) error {
		return core.AbortMultipartUpload(ctx, u.bucket.name, u.key, u.id)
	})
}
