// Package remote turns what cloud services answer into what package store promises.
package remote

import (
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/store"
)

// List yields the objects of all of a folder's pages. It sorts them, since some services, like S3 Express, list in no order.
func List(ctx context.Context, folder string, listPage func(context.Context, string, bool, string) ([]store.Object, string, error)) iter.Seq2[store.Object, error] {
	return func(yield func(store.Object, error) bool) {
		var objects []store.Object
		for token, more := "", true; more; more = token != "" {
			page, next, err := listPage(ctx, folder, false, token)
			if err != nil {
				yield(store.Object{}, err)
				return
			}
			objects, token = append(objects, page...), next
		}
		slices.SortFunc(objects, func(x, y store.Object) int { return strings.Compare(x.Name, y.Name) })
		for _, object := range objects {
			if !strings.HasSuffix(object.Name, "/") && !yield(object, nil) {
				return
			}
		}
	}
}

// Body ends a Get: it holds a reply against the range that was wanted, and fills in the object's size. Comparing the
// version here works on every service, which If-Match does not.
func Body(body io.ReadCloser, header http.Header, object store.Object, wanted store.Range) (_ io.ReadCloser, _ store.Object, err error) {
	if wanted.Version != "" && wanted.Version != object.Version {
		_ = body.Close()
		return nil, store.Object{}, store.ErrChanged
	}
	if body, object.Size, err = httpx.Align(body, header, wanted.Offset, wanted.Length); err != nil {
		return nil, store.Object{}, &store.Transient{Err: err}
	}
	return body, object, nil
}

// NoReply classifies the error of a request that got no reply.
func NoReply(endpoint string, err error) error {
	final, cause := httpx.Cause(err)
	cause = fmt.Errorf("endpoint %s: %w", endpoint, cause)
	if final {
		return cause
	}
	return &store.Transient{Err: cause}
}

// Refusal classifies a reply whose status is final, and means the same on every service. advice is for a denial.
func Refusal(status int, described error, advice string) error {
	switch status {
	case http.StatusNotFound:
		return store.ErrNotFound
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("%w: %w (%s)", store.ErrDenied, described, advice)
	case http.StatusRequestedRangeNotSatisfiable:
		return store.ErrChanged
	}
	return described
}
