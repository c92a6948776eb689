package fields

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
)

const (
	gzipSuffix = ".gz"
	onTrust    = 8 << 20 // bytes that are inflated without being counted first
)

var (
	errInflatesTooFar = fmt.Errorf("it inflates to more than the limit of %d MiB", MaxInflated>>20)
	gzipReaders       = sync.Pool{New: func() any { return new(gzip.Reader) }}
)

// Inflate undoes the gzip of a field whose name ends in ".gz". It gives any other field's data back as it is.
func Inflate(field string, data []byte) ([]byte, error) {
	if field = strings.ToLower(field); field != gzipSuffix[1:] && !strings.HasSuffix(field, gzipSuffix) {
		return data, nil
	}
	inflated, err := gunzip(data)
	if err != nil && !errors.Is(err, errInflatesTooFar) {
		return nil, fmt.Errorf("not sound gzip: %w", err)
	}
	return inflated, err
}

// gunzip reads a large field twice, first to count it: the size that gzip records is modulo 4 GiB, and of one member.
func gunzip(data []byte) ([]byte, error) {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(data)); err != nil {
		return nil, err
	}
	inflated, err := io.ReadAll(io.LimitReader(r, onTrust))
	if err != nil || len(inflated) < onTrust {
		return inflated, err
	}
	rest, err := io.Copy(io.Discard, io.LimitReader(r, MaxInflated-onTrust+1))
	if err != nil {
		return nil, err
	}
	if onTrust+rest > MaxInflated {
		return nil, errInflatesTooFar
	}
	if err := r.Reset(bytes.NewReader(data)); err != nil {
		return nil, err
	}
	inflated = make([]byte, onTrust+rest)
	_, err = io.ReadFull(r, inflated)
	return inflated, err
}
