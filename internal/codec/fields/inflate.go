package fields

import (
	"bytes"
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
	return Reserve(unlimited).Inflate(field, data)
}

// Inflate is the function Inflate within a budget.
func (reserve Reserve) Inflate(field string, data []byte) ([]byte, error) {
	field = strings.ToLower(field)
	if field != gzipSuffix[1:] && !strings.HasSuffix(field, gzipSuffix) {
		return data, nil
	}
	inflated, size, err := gunzip(data, nil)
	if err == nil && size > MaxInflated {
		return nil, errInflatesTooFar
	}
	if err == nil && size > int64(len(inflated)) {
		if err := reserve(size); err != nil {
			return nil, err
		}
		inflated, _, err = gunzip(data, make([]byte, size))
	}
	if err != nil {
		return nil, fmt.Errorf("not sound gzip: %w", err)
	}
	return inflated, nil
}

// gunzip fills into or, without that, inflates the start of the data and counts the rest. The size that gzip records
// will not do, as it is modulo 4 GiB, and of one member.
func gunzip(data, into []byte) (inflated []byte, size int64, err error) {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(data)); err != nil {
		return nil, 0, err
	}
	if into != nil {
		_, err = io.ReadFull(r, into)
		return into, int64(len(into)), err
	}
	if inflated, err = io.ReadAll(io.LimitReader(r, onTrust)); err == nil && len(inflated) == onTrust {
		size, err = io.Copy(io.Discard, io.LimitReader(r, MaxInflated-onTrust+1))
	}
	return inflated, size + int64(len(inflated)), err
}
