package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/shardctl/shardctl/internal/fetch/httpx"
	"github.com/shardctl/shardctl/store"
)

// call makes one request and classifies its error. Like the AWS CLI, it follows a bucket to another region.
func (b *bucket) call(ctx context.Context, request func(context.Context, *minio.Core) error) error {
	notes := &replyNotes{}
	ctx = context.WithValue(ctx, notesKey{}, notes)
	client := b.client.Load()
	err := request(ctx, client.Core)
	if err == nil {
		b.hasWorked.Store(true)
		return nil
	}
	var reply minio.ErrorResponse
	if errors.As(err, &reply) && reply.Region != "" {
		notes.region.Store(&reply.Region)
	}
	if region := notes.region.Load(); region != nil && *region != client.region && reply.StatusCode < http.StatusNotFound {
		if err = b.connect(*region); err == nil {
			err = request(ctx, b.client.Load().Core)
		}
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return b.classify(err, time.Duration(notes.retryAfter.Load()))
}

func (b *bucket) classify(err error, retryAfter time.Duration) error {
	var reply minio.ErrorResponse
	var noCredentials *credentialsError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &noCredentials):
		if b.hasWorked.Load() { // a renewal that failed
			return &store.Transient{Err: noCredentials}
		}
		return noCredentials
	case !errors.As(err, &reply):
		final, cause := httpx.Cause(err)
		cause = fmt.Errorf("endpoint %s: %w", b.settings.endpoint.Host, cause)
		if final {
			return cause
		}
		return &store.Transient{Err: cause}
	}
	described := fmt.Errorf("%s: %s", reply.Code, reply.Message)
	switch reply.Code {
	case "NoSuchBucket":
		return fmt.Errorf("bucket %q does not exist at %s", b.name, b.settings.endpoint.Host)
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken":
		return fmt.Errorf("wrong credentials: %w (check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE)", described)
	case "ExpiredToken", "RequestTimeout", "BadDigest", "IncompleteBody", "SlowDown", "InternalError":
		return &store.Transient{Err: described, RetryAfter: retryAfter}
	}
	switch status := reply.StatusCode; {
	case status == http.StatusNotFound:
		return store.ErrNotFound
	case status == http.StatusForbidden || status == http.StatusUnauthorized:
		return fmt.Errorf("%w: %w (check the credentials and the bucket's policy; some buckets need --requester-pays)", store.ErrDenied, described)
	case status == http.StatusPreconditionFailed || status == http.StatusRequestedRangeNotSatisfiable:
		return store.ErrChanged
	case httpx.IsTransientStatus(status):
		return &store.Transient{Err: described, RetryAfter: retryAfter}
	}
	return described
}
