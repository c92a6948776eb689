package s3

import (
	"context"

	"github.com/minio/minio-go/v7"
)

// Copy has the service copy an object within the bucket. Amazon's does so up to 5 GiB.
func (b *bucket) Copy(ctx context.Context, from, to string) error {
	return b.call(ctx, func(ctx context.Context, core *minio.Core) error {
		_, err := core.Client.CopyObject(ctx, minio.CopyDestOptions{Bucket: b.name, Object: b.prefix + to}, minio.CopySrcOptions{Bucket: b.name, Object: b.prefix + from})
		return err
	})
}
