package gcs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/internal/stores/remote"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/store"
)

const howToLogIn = "run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS; pass {anonymous} for a public bucket"

// bucket makes each request once, and classifies its error.
type bucket struct {
	name          string
	endpoint      *url.URL
	transport     *http.Transport
	credentials   func() (*auth.Credentials, error) // nil where none are sent
	requesterPays bool
	hasWorked     atomic.Bool // a request has succeeded, so the credentials were right
}

func newBucket(name string, opts Options) (store.Store, error) {
	if opts.RequesterPays && opts.Anonymous {
		return nil, setting.Errorf("{requester-pays} needs the credentials of the account that pays, so it does not go with {anonymous}")
	}
	b := &bucket{name: name, endpoint: &url.URL{Scheme: "https", Host: "storage.googleapis.com"}, transport: httpx.NewTransport(), requesterPays: opts.RequesterPays}
	if emulator := os.Getenv("STORAGE_EMULATOR_HOST"); emulator != "" { // which gets no credentials from Google's clients either
		if !strings.Contains(emulator, "://") {
			emulator = "http://" + emulator
		}
		parsed, err := url.Parse(emulator)
		if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Host == "" {
			return nil, errors.New("STORAGE_EMULATOR_HOST must look like host:port or http://host:port")
		}
		b.endpoint = &url.URL{Scheme: parsed.Scheme, Host: parsed.Host}
	} else if !opts.Anonymous {
		b.credentials = sync.OnceValues(func() (*auth.Credentials, error) {
			return credentials.DetectDefault(&credentials.DetectOptions{Scopes: []string{"https://www.googleapis.com/auth/cloud-platform"}})
		})
	}
	return b, nil
}

// Endpoint implements retry.Hosted.
func (b *bucket) Endpoint() string { return b.endpoint.Host }

func (b *bucket) Close() error {
	b.transport.CloseIdleConnections()
	return nil
}

type request struct {
	method, path string // the path is escaped
	query        url.Values
	header       http.Header
	body         [][]byte // in pieces, so that a part is not copied
}

func jsonRequest(path string, body any) request {
	data, _ := json.Marshal(body) // plain values
	return request{method: http.MethodPost, path: path, header: http.Header{"Content-Type": {"application/json"}}, body: [][]byte{data}}
}

// call sends a request, and decodes the reply into result unless that is nil.
func (b *bucket) call(ctx context.Context, r request, result any) error {
	const maxReplyBytes = 64 << 20
	reply, err := b.send(ctx, r)
	if err != nil {
		return err
	}
	defer httpx.Discard(reply)
	if result == nil {
		return nil
	}
	if err := json.NewDecoder(io.LimitReader(reply.Body, maxReplyBytes)).Decode(result); err != nil {
		return &store.Transient{Err: fmt.Errorf("reading the reply of %s: %w", b.endpoint.Host, err)}
	}
	return nil
}

func (b *bucket) send(ctx context.Context, r request) (*http.Response, error) {
	out, err := http.NewRequestWithContext(ctx, r.method, b.endpoint.String()+r.path, nil)
	if err != nil {
		return nil, err
	}
	out.URL.RawQuery = r.query.Encode()
	maps.Copy(out.Header, r.header)
	var pieces []io.Reader
	for _, piece := range r.body {
		pieces = append(pieces, bytes.NewReader(piece))
		out.ContentLength += int64(len(piece))
	}
	if pieces != nil {
		out.Body = io.NopCloser(io.MultiReader(pieces...))
	}
	if err := b.authorize(ctx, out.Header); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	reply, err := b.transport.RoundTrip(out)
	if err != nil {
		return nil, remote.NoReply(b.endpoint.Host, err)
	}
	if reply.StatusCode/100 != 2 {
		defer httpx.Discard(reply)
		return nil, b.classify(reply)
	}
	b.hasWorked.Store(true)
	return reply, nil
}

func (b *bucket) authorize(ctx context.Context, header http.Header) error {
	if b.credentials == nil {
		return nil
	}
	found, err := b.credentials()
	if err != nil {
		return fmt.Errorf("no credentials for Google Cloud: %w (%s)", err, setting.Spell(howToLogIn))
	}
	token, err := found.Token(ctx)
	if err != nil {
		refusal, isRefusal := errors.AsType[*auth.Error](err)
		err = fmt.Errorf("getting a token for Google Cloud: %w (%s)", err, setting.Spell(howToLogIn))
		if isRefusal && refusal.Response != nil && !refusal.Temporary() && !b.hasWorked.Load() {
			return err
		}
		return &store.Transient{Err: err}
	}
	header.Set("Authorization", "Bearer "+token.Value)
	if b.requesterPays {
		project, _ := found.QuotaProjectID(ctx) // no project is reported below
		if project == "" {
			project, _ = found.ProjectID(ctx)
		}
		if project == "" {
			return setting.Errorf("{requester-pays} needs a project to bill (set GOOGLE_CLOUD_QUOTA_PROJECT)")
		}
		header.Set("X-Goog-User-Project", project)
	}
	return nil
}

func (b *bucket) errNoBucket() error {
	return fmt.Errorf("bucket %q does not exist at %s", b.name, b.endpoint.Host)
}

func (b *bucket) classify(reply *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(reply.Body, 16<<10))
	var structured struct{ Error struct{ Message string } }
	_ = json.Unmarshal(text, &structured) // a download's error is plain text
	message := cmp.Or(structured.Error.Message, strings.TrimSpace(string(text)))
	says := func(words string) bool { return strings.Contains(strings.ToLower(message), words) }
	described := fmt.Errorf("%s: %.500q", reply.Status, message)
	switch status := reply.StatusCode; {
	case status == http.StatusNotFound && says("bucket does not exist"):
		return b.errNoBucket()
	case status == http.StatusUnauthorized && b.credentials != nil && !b.hasWorked.Load():
		return fmt.Errorf("wrong credentials: %w (%s)", described, setting.Spell(howToLogIn))
	case status == http.StatusUnauthorized && b.credentials != nil, // a token that has just expired
		status == http.StatusBadRequest && says("crc32c"), httpx.IsTransientStatus(status):
		return &store.Transient{Err: described, RetryAfter: httpx.RetryAfter(reply.Header)}
	case status == http.StatusBadRequest && says("requester pays"):
		return setting.Errorf("%w (pass {requester-pays})", described)
	}
	return remote.Refusal(reply.StatusCode, described, "check the credentials and their roles on the bucket")
}
