// Package paged gives a store that lists by pages its List.
package paged

import (
	"context"
	"iter"
	"slices"
	"strings"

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
