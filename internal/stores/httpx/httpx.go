// Package httpx is what the remote stores share: a transport for many parallel ranges, the reading of replies to them,
// and a client that remembers redirects.
package httpx

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// NewTransport returns a transport that keeps its connections and leaves bodies as they are. It speaks HTTP/1.1
// alone, since HTTP/2 would put every range on one connection.
func NewTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         newSpreadingDialer().DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		MaxIdleConnsPerHost: 512,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}
}

// RangeHeader is the value that asks for these bytes, or "" for a whole object. A length of 0 reads to the end.
func RangeHeader(offset, length int64) string {
	switch {
	case length > 0:
		return fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)
	case offset > 0:
		return fmt.Sprintf("bytes=%d-", offset)
	}
	return ""
}

// Align returns the part of a reply's body that was asked for, and the size of the whole object or -1. A server that
// ignores ranges sends everything, so the bytes before the offset are passed over.
func Align(body io.ReadCloser, header http.Header, offset, length int64) (io.ReadCloser, int64, error) {
	start, size := int64(0), int64(-1)
	if contentRange := header.Get("Content-Range"); contentRange != "" {
		var end int64
		if _, err := fmt.Sscanf(contentRange, "bytes %d-%d/", &start, &end); err != nil || start > offset {
			_ = body.Close()
			return nil, 0, fmt.Errorf("asked for bytes from %d and got %q", offset, contentRange)
		}
		_, total, _ := strings.Cut(contentRange, "/")
		if n, err := strconv.ParseInt(total, 10, 64); err == nil {
			size = n
		}
	} else if n, err := strconv.ParseInt(header.Get("Content-Length"), 10, 64); err == nil {
		size = n
	}
	aligned := &alignedBody{ReadCloser: body, skip: offset - start, left: length}
	// A server that takes ranges may still answer one that covers the whole object with a plain 200.
	isWhole := offset == 0 && (length == 0 || (size >= 0 && length >= size && header.Get("Accept-Ranges") == "bytes"))
	if header.Get("Content-Range") != "" {
		aligned.support = RangesTaken
	} else if !isWhole {
		aligned.support = RangesIgnored
	}
	if length == 0 {
		aligned.left = 1<<63 - 1
	}
	return aligned, size, nil
}

type alignedBody struct {
	io.ReadCloser
	skip, left int64
	skipped    int64
	support    RangeSupport
}

// RangeSupport is what a reply shows of its server.
type RangeSupport int

// The kinds of RangeSupport. A server that ignores ranges sends the whole object every time.
const (
	RangesUnknown RangeSupport = iota
	RangesTaken
	RangesIgnored
)

// SupportOf tells what a body shows, which came from Align or wraps one that did.
func SupportOf(body io.Reader) RangeSupport {
	if b, ok := body.(interface{ RangeSupport() RangeSupport }); ok {
		return b.RangeSupport()
	}
	return RangesUnknown
}

func (b *alignedBody) RangeSupport() RangeSupport { return b.support }

// Skipped is how many bytes a body from Align has received and passed over so far.
func Skipped(body io.Reader) int64 {
	if aligned, ok := body.(*alignedBody); ok {
		return aligned.skipped
	}
	return 0
}

// Read returns no bytes while it passes over some, so that a caller that watches for stalls sees progress.
func (b *alignedBody) Read(p []byte) (int, error) {
	if b.skip > 0 {
		n, err := io.CopyN(io.Discard, b.ReadCloser, min(b.skip, 256<<10))
		b.skip, b.skipped = b.skip-n, b.skipped+n
		return 0, err
	}
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := b.ReadCloser.Read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	return n, err
}

// IsTransientStatus reports whether the same request may succeed later.
func IsTransientStatus(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || (status >= 500 && status != http.StatusNotImplemented)
}

// RetryAfter is the pause that a reply asks for, or 0.
func RetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(0, time.Until(date))
	}
	var reset uint64
	for field := range strings.SplitSeq(header.Get("RateLimit"), ";") { // "resolvers";r=0;t=55: r requests remain for t seconds
		switch name, value, _ := strings.Cut(strings.TrimSpace(field), "="); {
		case name == "r" && value != "0":
			return 0
		case name == "t":
			reset, _ = strconv.ParseUint(value, 10, 31)
		}
	}
	return time.Duration(reset) * time.Second
}

// Cause takes the URL, which may be signed, out of a failed request's error. final is true where no retry can help.
func Cause(err error) (final bool, cause error) {
	var urlErr *url.Error
	if errors.As(err, &urlErr) {
		err = urlErr.Err
	}
	var badCertificate *tls.CertificateVerificationError
	var notTLS tls.RecordHeaderError
	return errors.As(err, &badCertificate) || errors.As(err, &notTLS) || errors.Is(err, http.ErrSchemeMismatch) ||
		errors.Is(err, errRedirectLoop) || errors.Is(err, errBadRedirect), err
}

// ServiceHeader is on every reply of the prefetch service, so that a client knows it without asking.
const ServiceHeader = "Shardctl-Service"

// IsFromService reports whether the server that was asked, and no other that it redirected to, is the prefetch service.
func IsFromService(reply *http.Response) bool {
	return reply.Header.Get(ServiceHeader) != "" && reply.Request.Response == nil
}
