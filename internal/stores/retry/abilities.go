package retry

import "net/url"

// Besides Pager, a remote store may have the abilities in this file. Store passes each on, so nobody has to unwrap it.

// Hosted is a store whose URLs do not say which service it is on.
type Hosted interface {
	// Endpoint tells apart stores of one URL on different services.
	Endpoint() string
}

// Endpoint implements Hosted. It is empty for a store that is not.
func (s *Store) Endpoint() string {
	if hosted, ok := s.Store.(Hosted); ok {
		return hosted.Endpoint()
	}
	return ""
}

// Served is a store that may be the prefetch service.
type Served interface {
	// Service is the service's URL with its token, or nil if the last reply came from another server.
	Service() *url.URL
}

// Service implements Served. It is nil for a store that is not.
func (s *Store) Service() *url.URL {
	if served, ok := s.Store.(Served); ok {
		return served.Service()
	}
	return nil
}

// ReadOnly is a store that may be of a kind which cannot be written to.
type ReadOnly interface {
	IsReadOnly() bool
}

// IsReadOnly implements ReadOnly.
func (s *Store) IsReadOnly() bool {
	inner, ok := s.Store.(ReadOnly)
	return ok && inner.IsReadOnly()
}
