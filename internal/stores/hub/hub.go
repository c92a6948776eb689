// Package hub is the read-only store.Store of a dataset on the Hugging Face Hub. It keeps to the commit that the dataset's
// revision had at the first request.
package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/store"
)

type repository struct {
	root, name, revision string
	endpoint             *url.URL
	isAnonymous          bool
	client               *httpx.Client

	pinning *semaphore.Weighted // a mutex that a cancelled caller stops waiting for
	commit  string

	mu       sync.Mutex
	token    token
	listings map[string]*listing     // by folder
	known    map[string]store.Object // the files that have been listed
}

// Open returns the store under hf://datasets/NAMESPACE/NAME[@REVISION]. It sends no request.
func Open(root string, isAnonymous bool) (_ store.Store, err error) {
	r := &repository{root: root, isAnonymous: isAnonymous, pinning: semaphore.NewWeighted(1), listings: map[string]*listing{}, known: map[string]store.Object{}}
	if r.name, r.revision, err = parseRoot(root); err != nil {
		return nil, err
	}
	if r.endpoint, err = findEndpoint(); err != nil {
		return nil, err
	}
	r.client = httpx.NewClient(r.endpoint, token{}.header())
	r.client.ExpectRedirects()
	if _, err := r.readToken(); err != nil {
		return nil, err
	}
	return r, nil
}

// readToken has requests carry the token that is set or saved now, and returns it.
func (r *repository) readToken() (found token, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.isAnonymous {
		found.secret, found.origin, err = findToken()
	}
	if found.secret != "" { // the file is empty for a moment while it is rewritten
		r.token = found
		r.client.SetHeader(found.header())
	}
	return r.token, err
}

// request makes a request, and once more if it is refused and the token has been replaced since, as when it is rotated.
func (r *repository) request(send func() (*http.Response, error)) (*http.Response, error) {
	r.mu.Lock()
	sent := r.token
	r.mu.Unlock()
	reply, err := send()
	if err == nil && isRefusal(reply) {
		if current, _ := r.readToken(); current != sent { // a token that cannot be read leaves the refusal to be reported
			httpx.Discard(reply)
			sent = current
			reply, err = send()
		}
	}
	return reply, r.classify(reply, err, sent.origin)
}

func (r *repository) URL(name string) string { return r.root + "/" + name }

// Endpoint implements retry.Hosted.
func (r *repository) Endpoint() string { return r.endpoint.Host }

func (r *repository) Close() error {
	r.client.Close()
	return nil
}

// locate returns an address on the Hub. The path is escaped already.
func (r *repository) locate(path, query string) *url.URL {
	located := *r.endpoint
	located.RawPath, located.RawQuery = r.endpoint.EscapedPath()+path, query
	located.Path, _ = url.PathUnescape(located.RawPath)
	return &located
}

// pin returns the commit that all requests name.
func (r *repository) pin(ctx context.Context) (string, error) {
	if err := r.pinning.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer r.pinning.Release(1)
	if r.commit == "" {
		var info struct{ SHA string }
		_, err := r.ask(ctx, "/revision/"+url.PathEscape(r.revision), "expand=sha", &info)
		if errors.Is(err, store.ErrNotFound) || (err == nil && info.SHA == "") {
			return "", fmt.Errorf("%s does not answer as the Hub does (check HF_ENDPOINT)", r.endpoint.Host)
		} else if err != nil {
			return "", err
		}
		r.commit = url.PathEscape(info.SHA)
	}
	return r.commit, nil
}

// ask calls the dataset's API, and decodes the reply into result.
func (r *repository) ask(ctx context.Context, path, query string, result any) (http.Header, error) {
	const maxReplyBytes = 64 << 20
	reply, err := r.request(func() (*http.Response, error) { return r.client.Do(ctx, r.locate("/api/datasets/"+r.name+path, query)) })
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	data, err := io.ReadAll(io.LimitReader(reply.Body, maxReplyBytes))
	if err == nil {
		err = json.Unmarshal(data, result)
	}
	if err != nil {
		return nil, &store.Transient{Err: fmt.Errorf("reading the reply of %s: %w", r.endpoint.Host, err)}
	}
	return reply.Header, nil
}

// Get takes the version from the listing, since a file at a commit cannot change and the CDN's ETag is another.
func (r *repository) Get(ctx context.Context, name string, part store.Range) (io.ReadCloser, store.Object, error) {
	object, err := r.Stat(ctx, name)
	if err != nil {
		return nil, store.Object{}, err
	}
	if part.Version != "" && part.Version != object.Version {
		return nil, store.Object{}, store.ErrChanged
	}
	commit, err := r.pin(ctx)
	if err != nil {
		return nil, store.Object{}, err
	}
	file := r.locate("/datasets/"+r.name+"/resolve/"+commit+"/"+strings.ReplaceAll(url.PathEscape(name), "%2F", "/"), "")
	reply, err := r.request(func() (*http.Response, error) {
		return r.client.Fetch(ctx, http.MethodGet, file, httpx.RangeHeader(part.Offset, part.Length))
	})
	if err != nil {
		return nil, store.Object{}, err
	}
	body, size, err := httpx.Align(reply.Body, reply.Header, part.Offset, part.Length)
	if err == nil && size >= 0 && size != object.Size {
		_ = body.Close()
		err = fmt.Errorf("the Hub lists it with %d bytes, and sends one of %d", object.Size, size)
	}
	if err != nil {
		return nil, store.Object{}, &store.Transient{Err: err}
	}
	return body, object, nil
}

var errReadOnly = fmt.Errorf("writing is %w", store.ErrUnsupported)

// IsReadOnly implements retry.ReadOnly.
func (*repository) IsReadOnly() bool { return true }

func (*repository) Put(context.Context, string, []byte) error           { return errReadOnly }
func (*repository) Begin(context.Context, string) (store.Upload, error) { return nil, errReadOnly }
func (*repository) Delete(context.Context, string) error                { return errReadOnly }
