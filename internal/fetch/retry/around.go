package retry

import "github.com/shardctl/shardctl/store"

// Around returns a store that retries as this one does, with another layer beneath the retries that sees every try.
// Call it for a store that is known to be the right one.
func (s *Store) Around(layer func(store.Store) store.Store) store.Store {
	around := Wrap(layer(s.Store), s.log)
	around.Trust()
	return around
}
