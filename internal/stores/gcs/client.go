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

	"github.com/shardctl/shardctl/internal/sys/setting"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/store"
)

const howToLogIn = "run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS; pass {anonymous} for a public bucket"

// client makes one request at a time to a bucket's service, and classifies its error.
type client struct {
	bucketName    string
	endpoint      *url.URL
	transport     *http.Transport
	credentials   func() (*auth.Credentials, error) // nil where none are sent
	requesterPays bool
	hasWorked     atomic.Bool // a request has succeeded, so the credentials were right
}

func newClient(bucketName string, opts Options) (*client, error) {
	if opts.RequesterPays && opts.Anonymous {
		return nil, setting.Errorf("{requester-pays} needs the credentials of the account that pays, so it does not go with {anonymous}")
	}
	c := &client{bucketName: bucketName, endpoint: &url.URL{Scheme: "https", Host: "storage.googleapis.com"}, transport: httpx.NewTransport(), requesterPays: opts.RequesterPays}
	if emulator := os.Getenv("STORAGE_EMULATOR_HOST"); emulator != "" { // which gets no credentials from Google's clients either
		if !strings.Contains(emulator, "://") {
			emulator = "http://" + emulator
		}
		parsed, err := url.Parse(emulator)
		if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Host == "" {
			return nil, errors.New("STORAGE_EMULATOR_HOST must look like host:port or http://host:port")
		}
		c.endpoint = &url.URL{Scheme: parsed.Scheme, Host: parsed.Host}
	} else if !opts.Anonymous {
		c.credentials = sync.OnceValues(func() (*auth.Credentials, error) {
			return credentials.DetectDefault(&credentials.DetectOptions{Scopes: []string{"https://www.googleapis.com/auth/cloud-platform"}})
		})
	}
	return c, nil
}

// Endpoint implements retry.Hosted.
func (c *client) Endpoint() string { return c.endpoint.Host }

func (c *client) Close() error {
	c.transport.CloseIdleConnections()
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
func (c *client) call(ctx context.Context, r request, result any) error {
	const maxReplyBytes = 64 << 20
	reply, err := c.send(ctx, r)
	if err != nil {
		return err
	}
	defer httpx.Discard(reply)
	if result == nil {
		return nil
	}
	if err := json.NewDecoder(io.LimitReader(reply.Body, maxReplyBytes)).Decode(result); err != nil {
		return &store.Transient{Err: fmt.Errorf("reading the reply of %s: %w", c.endpoint.Host, err)}
	}
	return nil
}

func (c *client) send(ctx context.Context, r request) (*http.Response, error) {
	out, err := http.NewRequestWithContext(ctx, r.method, c.endpoint.String()+r.path, nil)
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
	if err := c.authorize(ctx, out.Header); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	reply, err := c.transport.RoundTrip(out)
	if err != nil {
		final, cause := httpx.Cause(err)
		cause = fmt.Errorf("endpoint %s: %w", c.endpoint.Host, cause)
		if final {
			return nil, cause
		}
		return nil, &store.Transient{Err: cause}
	}
	if reply.StatusCode/100 != 2 {
		defer httpx.Discard(reply)
		return nil, c.classify(reply)
	}
	c.hasWorked.Store(true)
	return reply, nil
}

func (c *client) authorize(ctx context.Context, header http.Header) error {
	if c.credentials == nil {
		return nil
	}
	found, err := c.credentials()
	if err != nil {
		return fmt.Errorf("no credentials for Google Cloud: %w (%s)", err, setting.Spell(howToLogIn))
	}
	token, err := found.Token(ctx)
	if err != nil {
		refusal, isRefusal := errors.AsType[*auth.Error](err)
		err = fmt.Errorf("getting a token for Google Cloud: %w (%s)", err, setting.Spell(howToLogIn))
		if isRefusal && refusal.Response != nil && !refusal.Temporary() && !c.hasWorked.Load() {
			return err
		}
		return &store.Transient{Err: err}
	}
	header.Set("Authorization", "Bearer "+token.Value)
	if c.requesterPays {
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

func (c *client) errNoBucket() error {
	return fmt.Errorf("bucket %q does not exist at %s", c.bucketName, c.endpoint.Host)
}

func (c *client) classify(reply *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(reply.Body, 16<<10))
	var structured struct{ Error struct{ Message string } }
	_ = json.Unmarshal(text, &structured) // a download's error is plain text
	message := cmp.Or(structured.Error.Message, strings.TrimSpace(string(text)))
	says := func(words string) bool { return strings.Contains(strings.ToLower(message), words) }
	described := fmt.Errorf("%s: %.500q", reply.Status, message)
	switch status := reply.StatusCode; {
	case status == http.StatusNotFound && says("bucket does not exist"):
		return c.errNoBucket()
	case status == http.StatusNotFound:
		return store.ErrNotFound
	case status == http.StatusUnauthorized && c.credentials != nil && !c.hasWorked.Load():
		return fmt.Errorf("wrong credentials: %w (%s)", described, setting.Spell(howToLogIn))
	case status == http.StatusUnauthorized && c.credentials != nil, // a token that has just expired
		status == http.StatusBadRequest && says("crc32c"), httpx.IsTransientStatus(status):
		return &store.Transient{Err: described, RetryAfter: httpx.RetryAfter(reply.Header)}
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w: %w (check the credentials and their roles on the bucket)", store.ErrDenied, described)
	case status == http.StatusRequestedRangeNotSatisfiable:
		return store.ErrChanged
	case status == http.StatusBadRequest && says("requester pays"):
		return setting.Errorf("%w (pass {requester-pays})", described)
	}
	return described
}
