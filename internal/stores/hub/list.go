package hub

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/shardctl/shardctl/internal/stores/remote"
	"github.com/shardctl/shardctl/store"
)

// listing is what has been fetched so far of one folder. The Hub limits calls of its API, and a commit never changes, so
// no page is asked for twice.
type listing struct {
	turn  *semaphore.Weighted
	pages [][]store.Object
	next  string // the query for the next page; empty after the last
}

// Stat looks in the folder's listing, which tells of a thousand files for one request.
func (r *repository) Stat(ctx context.Context, name string) (store.Object, error) {
	folder, _ := path.Split(name)
	for n, hasMore := 0, true; ; n++ {
		r.mu.Lock()
		object, found := r.known[name]
		r.mu.Unlock()
		if found {
			return object, ctx.Err()
		} else if !hasMore {
			return store.Object{}, store.ErrNotFound
		}
		var err error
		if _, hasMore, err = r.page(ctx, strings.TrimSuffix(folder, "/"), n); err != nil {
			return store.Object{}, err
		}
	}
}

func (r *repository) List(ctx context.Context, folder string) iter.Seq2[store.Object, error] {
	return remote.List(ctx, folder, r.ListPage)
}

// ListPage implements retry.Pager.
func (r *repository) ListPage(ctx context.Context, folder string, recursive bool, token string) (page []store.Object, next string, err error) {
	if recursive {
		return r.fetchPage(ctx, folder, "recursive=true", token)
	}
	n, _ := strconv.Atoi(token)
	page, hasMore, err := r.page(ctx, folder, n)
	if hasMore {
		next = strconv.Itoa(n + 1)
	}
	return slices.Clone(page), next, err
}

// page returns page n of a folder, once those before it have been asked for.
func (r *repository) page(ctx context.Context, folder string, n int) (page []store.Object, hasMore bool, err error) {
	r.mu.Lock()
	l := r.listings[folder]
	if l == nil {
		l = &listing{turn: semaphore.NewWeighted(1)}
		r.listings[folder] = l
	}
	r.mu.Unlock()
	if err := l.turn.Acquire(ctx, 1); err != nil {
		return nil, false, err
	}
	defer l.turn.Release(1)
	if n == len(l.pages) {
		page, next, err := r.fetchPage(ctx, folder, "", l.next)
		if err != nil {
			return nil, false, err
		}
		l.pages, l.next = append(l.pages, page), next
	}
	return l.pages[n], n+1 < len(l.pages) || l.next != "", nil
}

// fetchPage asks for a folder's first page with the query first, or else for the page that the last one linked to.
func (r *repository) fetchPage(ctx context.Context, folder, first, linked string) (page []store.Object, next string, err error) {
	commit, err := r.pin(ctx)
	if err != nil {
		return nil, "", err
	}
	var entries []struct {
		Type, Path, OID string
		Size            int64
	}
	header, err := r.ask(ctx, strings.TrimSuffix("/tree/"+commit+"/"+url.PathEscape(folder), "/"), cmp.Or(linked, first), &entries)
	if errors.Is(err, store.ErrNotFound) && linked == "" {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range entries {
		if entry.Type == "directory" {
			page = append(page, store.Object{Name: entry.Path + "/"})
			continue
		}
		object := store.Object{Name: entry.Path, Size: entry.Size, Version: entry.OID}
		page, r.known[entry.Path] = append(page, object), object
	}
	next, err = nextQuery(header)
	return page, next, err
}

// nextQuery takes only the query of the link to the next page, since a mirror may pass on links to the Hub itself.
func nextQuery(header http.Header) (string, error) {
	for _, link := range strings.Split(strings.Join(header.Values("Link"), ","), "<")[1:] {
		address, parameters, _ := strings.Cut(link, ">")
		if !strings.Contains(strings.ReplaceAll(parameters, `"`, ""), "rel=next") {
			continue
		}
		if _, query, _ := strings.Cut(address, "?"); query != "" {
			return query, nil
		}
		return "", errors.New("the Hub's link to the next page of the listing is not valid")
	}
	return "", nil
}
