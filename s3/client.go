package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/signer"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/internal/stores/remote"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/store"
)

type bucket struct {
	name, prefix string
	settings     *settings
	client       atomic.Pointer[client]
	hasWorked    atomic.Bool // a request has succeeded, so the credentials were right
}

type client struct {
	*minio.Core
	region string
}

func (b *bucket) connect(region string) error {
	core, err := b.newCore(transport{settings: b.settings, region: region})
	if err == nil {
		b.client.Store(&client{core, region})
	}
	return err
}

func (b *bucket) newCore(t transport) (*minio.Core, error) {
	core, err := minio.NewCore(b.settings.endpoint.Host, &minio.Options{
		Creds:        b.settings.creds,
		Secure:       b.settings.endpoint.Scheme == "https",
		Transport:    t,
		Region:       t.region,
		BucketLookup: b.settings.lookup,
		MaxRetries:   1, // its tries would multiply with the caller's
	})
	if err != nil {
		return nil, fmt.Errorf("endpoint %s: %w", b.settings.endpoint.Host, err)
	}
	core.SetS3EnableDualstack(b.settings.dualStack) // minio-go rewrites Amazon's hosts, to one kind or the other
	return core, nil
}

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

// classify turns minio-go's error into one of package store's.
func (b *bucket) classify(err error, retryAfter time.Duration) error {
	reply, isReply := errors.AsType[minio.ErrorResponse](err)
	noCredentials, lacksCredentials := errors.AsType[*credentialsError](err)
	described := fmt.Errorf("%s: %s", reply.Code, reply.Message)
	switch {
	case err == nil:
		return nil
	case lacksCredentials && b.hasWorked.Load(): // a renewal that failed
		return &store.Transient{Err: noCredentials}
	case lacksCredentials:
		return noCredentials
	case !isReply:
		return remote.NoReply(b.Endpoint(), err)
	case reply.Code == "NoSuchBucket":
		return fmt.Errorf("bucket %q does not exist at %s", b.name, b.Endpoint())
	case slices.Contains([]string{"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken"}, reply.Code):
		return fmt.Errorf("wrong credentials: %w (check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE)", described)
	case slices.Contains([]string{"ExpiredToken", "RequestTimeout", "BadDigest", "IncompleteBody", "SlowDown", "InternalError"}, reply.Code),
		httpx.IsTransientStatus(reply.StatusCode):
		return &store.Transient{Err: described, RetryAfter: retryAfter}
	case reply.StatusCode == http.StatusPreconditionFailed:
		return store.ErrChanged
	}
	return remote.Refusal(reply.StatusCode, described, setting.Spell("check the credentials and the bucket's policy; some buckets need {requester-pays}"))
}

// replyNotes keeps what minio-go drops from a failed reply.
type replyNotes struct {
	retryAfter atomic.Int64
	region     atomic.Pointer[string]
}

type notesKey struct{}

// transport changes requests and replies in ways that minio-go has no option for.
type transport struct {
	settings *settings
	region   string
	ctx      context.Context // if set, it replaces that of each request
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.ctx != nil {
		request = request.WithContext(t.ctx)
	}
	ctx := request.Context()
	if t.settings.requesterPays {
		keys, err := t.settings.creds.GetWithContext(&credentials.CredContext{Context: ctx})
		if err != nil {
			return nil, err
		}
		request = request.Clone(ctx)
		request.Header.Set("X-Amz-Request-Payer", "requester") // S3 refuses it unless it is signed
		request = signer.SignV4(*request, keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken, t.region)
	}
	reply, err := t.settings.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if notes, ok := ctx.Value(notesKey{}).(*replyNotes); ok && reply.StatusCode >= 300 {
		notes.retryAfter.Store(int64(httpx.RetryAfter(reply.Header)))
		if region := reply.Header.Get("X-Amz-Bucket-Region"); region != "" {
			notes.region.Store(&region)
		}
	}
	// minio-go fails a reply if it cannot parse these dates. We use neither, "Expires: 0" is common, and some
	// gateways send no Last-Modified.
	reply.Header.Del("Expires")
	reply.Header.Set("Last-Modified", placeholderDate)
	return reply, nil
}

var placeholderDate = time.Unix(0, 0).UTC().Format(http.TimeFormat)
