package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/shardctl/shardctl/internal/stores/httpx"
)

// HTTP returns a read-only store under an http or https URL. The URL's user and query go with each request and are
// left out of messages. So do the bearer token in $SHARDCTL_HTTP_TOKEN and the lines of $SHARDCTL_HTTP_HEADERS, if
// $SHARDCTL_HTTP_HOSTS lists the host. No other host that it redirects to gets them. Listing and writing fail with ErrUnsupported.
func HTTP(root string) (Store, error) {
	base, err := url.Parse(root)
	if err != nil || (base.Scheme != "http" && base.Scheme != "https") || base.Host == "" {
		return nil, errors.New("not a valid http or https URL")
	}
	header, err := headerFor(base)
	if err != nil {
		return nil, err
	}
	return &web{base: base, client: httpx.NewClient(base, header), probed: make(chan struct{})}, nil
}

type web struct {
	base   *url.URL
	client *httpx.Client

	isService atomic.Bool
	// The first Stat goes alone, to learn whether the server ignores ranges, and then closes probed.
	isProbing, ignoresRanges atomic.Bool
	probed                   chan struct{}
}

// Service is the root with its secrets, if the last reply came from the prefetch service. Otherwise it is nil.
func (w *web) Service() *url.URL {
	if !w.isService.Load() {
		return nil
	}
	return new(*w.base)
}

func (w *web) locate(name string) *url.URL {
	located := *w.base
	located.Path = strings.TrimSuffix(w.base.Path, "/") + "/" + name
	located.RawPath = strings.TrimSuffix(w.base.EscapedPath(), "/") + (&url.URL{Path: "/" + name}).EscapedPath()
	return &located
}

func (w *web) URL(name string) string {
	public := w.locate(name)
	public.User, public.RawQuery, public.Fragment = nil, "", ""
	return public.String()
}

// Stat asks for one byte, since a URL signed for GET refuses HEAD. It tries HEAD first where that byte is costly: the
// prefetch service would fetch a chunk for it, and a server that ignores ranges would begin to send the whole file.
func (w *web) Stat(ctx context.Context, name string) (Object, error) {
	switch {
	case w.isService.Load():
	case !w.isProbing.Swap(true):
		defer close(w.probed)
	default:
		select {
		case <-w.probed:
		case <-ctx.Done():
		}
	}
	if w.isService.Load() || w.ignoresRanges.Load() {
		body, object, err := w.request(ctx, http.MethodHead, name, Range{})
		if err == nil && body.Close() == nil && object.Size > 0 {
			return object, nil
		}
	}
	body, object, err := w.Get(ctx, name, Range{Length: 1})
	if errors.Is(err, ErrChanged) { // an empty file has no first byte
		body, object, err = w.Get(ctx, name, Range{})
	}
	if err != nil {
		return Object{}, err
	}
	_, _ = io.Copy(io.Discard, body) // so that the connection is kept
	return object, body.Close()
}

func (w *web) Get(ctx context.Context, name string, part Range) (io.ReadCloser, Object, error) {
	return w.request(ctx, http.MethodGet, name, part)
}

func (w *web) request(ctx context.Context, method, name string, part Range) (io.ReadCloser, Object, error) {
	reply, err := w.client.Fetch(ctx, method, w.locate(name), httpx.RangeHeader(part.Offset, part.Length))
	if err != nil {
		final, cause := httpx.Cause(err)
		if final {
			return nil, Object{}, cause
		}
		return nil, Object{}, &Transient{Err: cause}
	}
	w.isService.Store(httpx.IsFromService(reply))
	object := Object{Name: name, Version: cmp.Or(reply.Header.Get("ETag"), reply.Header.Get("Last-Modified"))}
	if err = w.classify(reply); err == nil && part.Version != "" && part.Version != object.Version {
		err = ErrChanged
	}
	if err != nil {
		_ = reply.Body.Close()
		return nil, Object{}, err
	}
	body, size, err := httpx.Align(reply.Body, reply.Header, part.Offset, part.Length)
	if err != nil {
		return nil, Object{}, &Transient{Err: err}
	}
	if httpx.SupportOf(body) == httpx.RangesIgnored {
		w.ignoresRanges.Store(true)
	}
	object.Size = size
	return body, object, nil
}

func (w *web) classify(reply *http.Response) error {
	switch status := reply.StatusCode; {
	case status == http.StatusOK || status == http.StatusPartialContent:
		return nil
	case status == http.StatusNotFound && withheldFrom(w.base) != "": // as some servers answer a stranger
		return fmt.Errorf("%w (%s)", ErrNotFound, withheldFrom(w.base))
	case status == http.StatusNotFound || status == http.StatusGone:
		return ErrNotFound
	case (status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusFailedDependency) && httpx.IsFromService(reply):
		why, _ := io.ReadAll(io.LimitReader(reply.Body, 1024))
		return fmt.Errorf("the prefetch service answered %s: %s", reply.Status, strings.TrimSpace(string(why)))
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		advice := fmt.Sprintf("%s sets a bearer token for the hosts in %s", tokenVariable, hostsVariable)
		return fmt.Errorf("%w (%s; %s)", ErrDenied, reply.Status, cmp.Or(withheldFrom(w.base), advice))
	case status == http.StatusRequestedRangeNotSatisfiable:
		return ErrChanged
	case httpx.IsTransientStatus(status):
		return &Transient{Err: fmt.Errorf("the server answered %s", reply.Status), RetryAfter: httpx.RetryAfter(reply.Header)}
	}
	return fmt.Errorf("the server answered %s", reply.Status)
}

func (w *web) List(context.Context, string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) { yield(Object{}, fmt.Errorf("listing is %w", ErrUnsupported)) }
}

var errReadOnly = fmt.Errorf("writing is %w", ErrUnsupported)

// IsReadOnly implements retry.ReadOnly.
func (*web) IsReadOnly() bool { return true }

func (*web) Put(context.Context, string, []byte) error     { return errReadOnly }
func (*web) Begin(context.Context, string) (Upload, error) { return nil, errReadOnly }
func (*web) Delete(context.Context, string) error          { return errReadOnly }

func (w *web) Close() error {
	w.client.Close()
	return nil
}
