package retry

import (
	"context"
	"iter"

	"github.com/shardctl/shardctl/store"
)

// Around returns a store that retries as this one does, with another layer beneath the retries that sees every try.
// Listings bypass the layer, which would hide a Pager. Call it for a store that is known to be the right one.
func (s *Store) Around(layer func(store.Store) store.Store) store.Store {
	around := Wrap(layer(s.Store), s.log)
	around.Trust()
	return layered{around, s}
}

type layered struct {
	*Store
	lister *Store
}

func (l layered) List(ctx context.Context, folder string) iter.Seq2[store.Object, error] {
	return l.lister.List(ctx, folder)
}
