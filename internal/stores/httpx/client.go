package httpx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxRedirects = 10
	// maxRoutes bounds the memory of signed addresses, which take a KB or two each.
	maxRoutes = 1 << 16
	// maxRouteFailures is how often in a row a remembered address may fail before its server is asked for another.
	maxRouteFailures = 3
)

var (
	errRedirectLoop = fmt.Errorf("the server redirects more than %d times in a row", maxRedirects)
	errBadRedirect  = errors.New("the server redirects to an address that is not valid")
)

// Client reads files from one server. It remembers where the server has redirected each file to, and goes straight there
// until that address is refused: servers limit such lookups, and each costs a round trip.
type Client struct {
	home   *url.URL
	header atomic.Pointer[http.Header]
	http   http.Client

	// hops is the most redirects that a file has taken. So many requests go without their range, since an address that
	// is signed for a request with a range may serve only that range.
	hops       atomic.Int64
	quietUntil atomic.Int64 // in Unix nanoseconds: the end of the pause that the server has asked for

	mu     sync.Mutex
	routes map[string]*route
}

// route is where one file has been redirected to.
type route struct {
	turn  chan struct{} // is full while somebody looks the address up
	known atomic.Pointer[address]
}

type address struct {
	*url.URL
	hops        int64
	hasAnswered bool // it sent the file itself when it was asked for all of it
	failures    atomic.Int64
}

// NewClient returns a client that sends header to the scheme, host and port of home, and nowhere else.
func NewClient(home *url.URL, header http.Header) *Client {
	c := &Client{home: home, routes: map[string]*route{}, http: http.Client{
		Transport:     NewTransport(),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	c.SetHeader(header)
	return c
}

// SetHeader replaces the header, for the requests that follow.
func (c *Client) SetHeader(header http.Header) { c.header.Store(&header) }

// ExpectRedirects spares the request by which the client would find out that its server redirects.
func (c *Client) ExpectRedirects() { c.hops.Store(1) }

// Close frees idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Do makes a request, and follows its redirects without remembering them. Give an error to Cause before it is shown.
func (c *Client) Do(ctx context.Context, target *url.URL) (*http.Response, error) {
	return c.follow(ctx, http.MethodGet, &address{URL: target}, "")
}

// Fetch is Do for a file, or a range of one, and remembers its redirects.
func (c *Client) Fetch(ctx context.Context, method string, file *url.URL, byteRange string) (*http.Response, error) {
	for hasRenewed := false; ; {
		at, r, isFresh := &address{URL: file}, (*route)(nil), true
		if c.hops.Load() > 0 {
			r = c.routeOf(file)
			var reply *http.Response
			var err error
			if at, isFresh, reply, err = c.lookUp(ctx, r, method, file, byteRange == ""); reply != nil || err != nil {
				return reply, err
			}
		}
		reply, next, err := c.send(ctx, method, at, byteRange)
		if next != nil && at.hasAnswered { // it redirects only some requests, so there is nothing to remember
			reply, err = c.follow(ctx, method, next, byteRange)
		} else if next != nil {
			c.raiseHops(next.hops)
			r.forget(at)
			continue
		}
		switch {
		case err != nil || isServerBusy(reply.StatusCode):
			if at.failures.Add(1) >= maxRouteFailures && ctx.Err() == nil {
				r.forget(at)
			}
		case reply.StatusCode < http.StatusBadRequest || reply.StatusCode == http.StatusRequestedRangeNotSatisfiable:
			at.failures.Store(0)
		default: // servers have many ways to say that a signature has expired
			r.forget(at)
			if at.hops > 0 && !isFresh && !hasRenewed {
				hasRenewed = true
				Discard(reply)
				continue
			}
		}
		return reply, err
	}
}

func isServerBusy(status int) bool { return IsTransientStatus(status) && status < 600 }

func (c *Client) raiseHops(hops int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hops.Store(max(hops, c.hops.Load()))
}

func (c *Client) routeOf(file *url.URL) *route {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := file.EscapedPath()
	if c.routes[key] == nil {
		for other := range c.routes {
			if len(c.routes) < maxRoutes {
				break
			}
			delete(c.routes, other)
		}
		c.routes[key] = &route{turn: make(chan struct{}, 1)}
	}
	return c.routes[key]
}

// forget leaves an address that has replaced the stale one.
func (r *route) forget(stale *address) {
	if r != nil {
		r.known.CompareAndSwap(stale, nil)
	}
}

// lookUp returns a file's address. Of the requests that need it at once, one asks the server. It returns a reply instead
// if the server refuses, or if it sends the file and all of it is wanted.
func (c *Client) lookUp(ctx context.Context, r *route, method string, file *url.URL, wantsAll bool) (at *address, isFresh bool, reply *http.Response, err error) {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, false, nil, ctx.Err()
	}
	at = r.known.Load()
	if at != nil {
		return at, false, nil, nil
	}
	for at = (&address{URL: file}); at.hops < c.hops.Load() && reply == nil; {
		var next *address
		if reply, next, err = c.send(ctx, method, at, ""); err != nil || (reply != nil && reply.StatusCode != http.StatusOK) {
			return nil, false, reply, err
		}
		at = cmp.Or(next, at)
	}
	at.hasAnswered = reply != nil
	r.known.Store(at)
	if reply != nil && !wantsAll {
		Discard(reply)
		reply = nil
	}
	return at, true, reply, nil
}

func (c *Client) follow(ctx context.Context, method string, at *address, byteRange string) (reply *http.Response, err error) {
	for at != nil {
		reply, at, err = c.send(ctx, method, at, byteRange)
	}
	return reply, err
}

// send makes one request. It returns a reply, or where that redirects to, or an error.
func (c *Client) send(ctx context.Context, method string, at *address, byteRange string) (*http.Response, *address, error) {
	request, err := http.NewRequestWithContext(ctx, method, at.String(), nil)
	if err != nil {
		return nil, nil, errBadRedirect
	}
	isHome := at.Scheme == c.home.Scheme && strings.EqualFold(at.Host, c.home.Host)
	if isHome {
		if wait := time.Until(time.Unix(0, c.quietUntil.Load())); wait > 0 {
			return nil, nil, &RateLimited{wait}
		}
		maps.Copy(request.Header, *c.header.Load())
	}
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	if at.hops > 0 {
		request.Response = &http.Response{} // as net/http marks a request that a redirect has caused
	}
	reply, err := c.http.Do(request)
	if err != nil && strings.Contains(err.Error(), "Location header") { // which the error repeats, signature and all
		return nil, nil, errBadRedirect
	} else if err != nil {
		return nil, nil, err
	}
	if wait := RetryAfter(reply.Header); isHome && reply.StatusCode == http.StatusTooManyRequests && wait > 0 {
		c.quietUntil.Store(time.Now().Add(wait).UnixNano())
		Discard(reply)
		return nil, nil, &RateLimited{wait}
	}
	next, err := reply.Location()
	if err != nil || reply.StatusCode/100 != 3 {
		return reply, nil, nil
	}
	Discard(reply)
	if at.hops == maxRedirects {
		return nil, nil, errRedirectLoop
	}
	return nil, &address{URL: next, hops: at.hops + 1}, nil
}

// Discard closes a reply. It reads a short one first, so that its connection is kept.
func Discard(reply *http.Response) {
	const short = 64 << 10
	if reply.ContentLength <= short {
		_, _ = io.CopyN(io.Discard, reply.Body, short)
	}
	_ = reply.Body.Close()
}

// RateLimited means that a server has answered 429, and said when to come back.
type RateLimited struct{ Wait time.Duration }

func (e *RateLimited) Error() string {
	return fmt.Sprintf("the server's rate limit is reached, and it asks for a pause of %s", max(e.Wait, time.Second).Round(time.Second))
}
