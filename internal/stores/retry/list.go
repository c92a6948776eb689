package retry

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/shardctl/shardctl/store"
)

// Pager is a store that lists a page at a time, so that a failure repeats only that page.
type Pager interface {
	// ListPage returns a page of what is directly in a folder or, if recursive, at any depth. The order is the
	// service's. Names that end in a slash are folders. token is empty for the first page, and next after the last.
	ListPage(ctx context.Context, folder string, recursive bool, token string) (page []store.Object, next string, err error)
}

// List implements store.Store.
func (s *Store) List(ctx context.Context, folder string) iter.Seq2[store.Object, error] {
	return func(yield func(store.Object, error) bool) {
		for object, err := range s.Entries(ctx, folder, false) {
			if !strings.HasSuffix(object.Name, "/") && !yield(object, err) {
				return
			}
		}
	}
}

// Entries is List with folders, whose names end in a slash. Only a Pager has those, or can be recursive.
func (s *Store) Entries(ctx context.Context, folder string, recursive bool) iter.Seq2[store.Object, error] {
	return func(yield func(store.Object, error) bool) {
		pager, ok := s.Store.(Pager)
		if !ok {
			pager = onePage{s.Store}
		}
		// A service may search a large bucket for a long time before it answers, so each silence doubles the wait.
		timeout := 2 * s.policy.Stall
		for token, more := "", true; more; more = token != "" {
			var page []store.Object
			var next string
			err := s.do(ctx, folder, s.policy.Budget, func(ctx context.Context) (err error) {
				ctx, cancel := context.WithTimeout(ctx, timeout)
				defer cancel()
				if page, next, err = pager.ListPage(ctx, folder, recursive, token); err != nil && ctx.Err() != nil {
					err, timeout = silence(timeout), min(2*timeout, maxPageTimeout)
				}
				return err
			})
			if err != nil {
				yield(store.Object{}, err)
				return
			}
			for _, object := range page {
				if !yield(object, nil) {
					return
				}
			}
			token = next
		}
	}
}

const maxPageTimeout = 2 * time.Minute

// onePage makes a Pager of any store. It takes the whole listing before any is used, as a second try may come in
// another order and could not be matched with the first.
type onePage struct{ store.Store }

func (p onePage) ListPage(ctx context.Context, folder string, recursive bool, _ string) (page []store.Object, next string, err error) {
	if recursive {
		return nil, "", store.ErrUnsupported
	}
	for object, err := range p.List(ctx, folder) {
		if err != nil {
			return nil, "", err
		}
		page = append(page, object)
	}
	return page, "", nil
}
