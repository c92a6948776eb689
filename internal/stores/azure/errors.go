package azure

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/internal/stores/remote"
	"github.com/shardctl/shardctl/store"
)

// classify turns the SDK's error into one of package store's. It takes only the code from a reply, whose text may repeat
// what was signed.
func (b *blobs) classify(ctx context.Context, err error) error {
	if err == nil {
		b.hasWorked.Store(true)
		return nil
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	if noCredentials, ok := errors.AsType[*credentialsError](err); ok && b.hasWorked.Load() { // a renewal that failed
		return &store.Transient{Err: noCredentials}
	} else if ok {
		return noCredentials
	}
	reply, isReply := errors.AsType[*azcore.ResponseError](err)
	if !isReply {
		return remote.NoReply(b.endpoint, err)
	}
	described := errors.New(strings.TrimSpace(reply.RawResponse.Status + " " + reply.ErrorCode))
	switch code := bloberror.Code(reply.ErrorCode); {
	case code == bloberror.ContainerNotFound:
		return fmt.Errorf("container %q does not exist at %s", b.name, b.endpoint)
	case code == bloberror.AuthenticationFailed || code == bloberror.InvalidAuthenticationInfo:
		return fmt.Errorf("wrong or expired credentials: %w (check the account's key, SAS token or login)", described)
	case code == bloberror.MD5Mismatch || httpx.IsTransientStatus(reply.StatusCode):
		return &store.Transient{Err: described, RetryAfter: httpx.RetryAfter(reply.RawResponse.Header)}
	case code == bloberror.InvalidBlockList: // no ErrNotFound, which would pass for a commit whose reply was lost
		return fmt.Errorf("another writer has stored it meanwhile, which discarded this upload (%w)", described)
	}
	return remote.Refusal(reply.StatusCode, described, "check the key or the SAS token's permissions; a login needs a role such as Storage Blob Data Reader")
}
