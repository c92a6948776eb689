package azure

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/shardctl/shardctl/store"
)

func checksumOf(data []byte) blob.TransferValidationType {
	sum := md5.Sum(data)
	return blob.TransferValidationTypeMD5(sum[:])
}

func (b *blobs) Put(ctx context.Context, name string, data []byte) error {
	_, err := b.client.NewBlockBlobClient(name).Upload(ctx, streaming.NopCloser(bytes.NewReader(data)), &blockblob.UploadOptions{TransactionalValidation: checksumOf(data)})
	return b.classify(ctx, err)
}

// Begin needs no request. Azure discards the blocks of a blob's other uploads when one is committed, so those cannot
// replace it afterwards.
func (b *blobs) Begin(_ context.Context, name string) (store.Upload, error) {
	return &upload{blobs: b, blob: b.client.NewBlockBlobClient(name), id: rand.Text()}, nil
}

type upload struct {
	blobs *blobs
	blob  *blockblob.Client
	id    string

	mu    sync.Mutex
	parts int
}

// blockID has 64 bytes, as those of Microsoft's uploader for Go do: all of a blob's blocks must have IDs of one length.
func (u *upload) blockID(n int) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%.26s%038d", u.id, n))
}

func (u *upload) Put(ctx context.Context, n int, data []byte) error {
	if n >= blockblob.MaxBlocks {
		return fmt.Errorf("it is larger than the limit of %d GiB for a blob", blockblob.MaxBlocks*store.PartSize>>30)
	}
	if len(data) == 0 { // Azure has no empty blocks
		return nil
	}
	u.mu.Lock()
	u.parts = max(u.parts, n+1)
	u.mu.Unlock()
	_, err := u.blob.StageBlock(ctx, u.blockID(n), streaming.NopCloser(bytes.NewReader(data)), &blockblob.StageBlockOptions{TransactionalValidation: checksumOf(data)})
	return u.blobs.classify(ctx, err)
}

func (u *upload) Commit(ctx context.Context) error {
	ids := make([]string, u.parts)
	for n := range ids {
		ids[n] = u.blockID(n)
	}
	_, err := u.blob.CommitBlockList(ctx, ids, nil)
	return u.blobs.classify(ctx, err)
}

// Abort can do nothing: Azure deletes uncommitted blocks after a week, and has no call that leaves the blob as it is.
func (*upload) Abort(context.Context) error { return nil }
