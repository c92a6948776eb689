// Package gcs is the store.Store of Google Cloud Storage. Google's library finds the credentials, and the requests are
// those of the JSON API: both of Google's clients for it would link gRPC and OpenTelemetry into every program.
package gcs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strings"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/internal/stores/remote"
	"github.com/shardctl/shardctl/store"
)

// Options are the flags that all kinds of bucket share.
type Options struct{ Anonymous, RequesterPays bool }

// Open returns the store under gs://bucket. It sends no request.
func Open(root string, opts Options) (store.Store, error) {
	name := strings.TrimPrefix(root, "gs://")
	if name == "" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789._-") != "" { // not repeated, as it may hold a secret
		return nil, errors.New("a bucket's name after gs:// has only small letters, digits, dots, dashes and underscores")
	}
	return newBucket(name, opts)
}

func (b *bucket) URL(name string) string { return "gs://" + b.name + "/" + name }

func (b *bucket) objectsPath() string { return "/storage/v1/b/" + b.name + "/o" }

func (b *bucket) objectPath(name string) string { return b.objectsPath() + "/" + url.PathEscape(name) }

// resource is the API's description of an object.
type resource struct {
	Name       string            `json:"name,omitempty"`
	Size       int64             `json:"size,string,omitempty"`
	Generation string            `json:"generation,omitempty"`
	CRC32C     string            `json:"crc32c,omitempty"`
	Type       string            `json:"contentType,omitempty"`
	Metadata   map[string]string `json:"metadata,omitempty"`
}

func (r resource) object() store.Object {
	return store.Object{Name: r.Name, Size: r.Size, Version: r.Generation}
}

func (b *bucket) describe(ctx context.Context, name string) (described resource, err error) {
	err = b.call(ctx, request{method: http.MethodGet, path: b.objectPath(name)}, &described)
	return described, err
}

func (b *bucket) Stat(ctx context.Context, name string) (store.Object, error) {
	described, err := b.describe(ctx, name)
	return described.object(), err
}

func (b *bucket) Get(ctx context.Context, name string, part store.Range) (io.ReadCloser, store.Object, error) {
	// Without this, an object that is marked as gzip comes inflated, and whole.
	header := http.Header{"Accept-Encoding": {"gzip"}}
	if value := httpx.RangeHeader(part.Offset, part.Length); value != "" {
		header.Set("Range", value)
	}
	reply, err := b.send(ctx, request{method: http.MethodGet, path: b.objectPath(name), query: url.Values{"alt": {"media"}}, header: header})
	if err != nil {
		return nil, store.Object{}, err
	}
	return remote.Body(reply.Body, reply.Header, store.Object{Name: name, Version: reply.Header.Get("X-Goog-Generation")}, part)
}

func (b *bucket) List(ctx context.Context, folder string) iter.Seq2[store.Object, error] {
	return remote.List(ctx, folder, b.ListPage)
}

// ListPage implements retry.Pager.
func (b *bucket) ListPage(ctx context.Context, folder string, recursive bool, token string) (page []store.Object, next string, err error) {
	query := url.Values{"fields": {"items(name,size,generation),prefixes,nextPageToken"}, "prettyPrint": {"false"}}
	if folder != "" {
		query.Set("prefix", folder+"/")
	}
	if !recursive {
		query.Set("delimiter", "/")
	}
	if token != "" {
		query.Set("pageToken", token)
	}
	var listed struct {
		Items         []resource
		Prefixes      []string
		NextPageToken string
	}
	if err = b.call(ctx, request{method: http.MethodGet, path: b.objectsPath(), query: query}, &listed); errors.Is(err, store.ErrNotFound) {
		return nil, "", b.errNoBucket()
	} else if err != nil {
		return nil, "", err
	}
	for _, item := range listed.Items {
		page = append(page, item.object())
	}
	for _, prefix := range listed.Prefixes {
		page = append(page, store.Object{Name: prefix})
	}
	return page, listed.NextPageToken, nil
}

// Copy has the service copy an object within the bucket.
func (b *bucket) Copy(ctx context.Context, from, to string) error {
	path := fmt.Sprintf("%s/copyTo/b/%s/o/%s", b.objectPath(from), b.name, url.PathEscape(to))
	return b.call(ctx, jsonRequest(path, resource{}), nil)
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	if err := b.call(ctx, request{method: http.MethodDelete, path: b.objectPath(name)}, nil); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}
