package s3

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/signer"

	"github.com/shardctl/shardctl/internal/fetch/httpx"
)

// replyNotes keeps what minio-go drops from a failed reply.
type replyNotes struct {
	retryAfter atomic.Int64
	region     atomic.Pointer[string]
}

type notesKey struct{}

// transport lies under minio-go, and does to every request and reply what that has no option for.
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
