package s3

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/internal/testkit/storetest"
	"github.com/shardctl/shardctl/store"
)

// These tests cover the ways in which other services are documented to differ from MinIO.

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	for name, value := range s3server.Env(server.URL) {
		t.Setenv(name, value)
	}
	return server.URL
}

func TestOtherServicesPassTheStoreSuite(t *testing.T) {
	for name, quirk := range s3server.Quirks {
		t.Run(name, func(t *testing.T) {
			fired := s3server.Quirky(t, quirk)
			s := open(t, "s3://datasets/prefix", Options{})
			storetest.Run(t, s, s)
			check.True(t, fired.Load() > 0, "the quirk never showed")
		})
	}
}

func TestAnObjectThatIsListedAndDeniedIsNotMissing(t *testing.T) {
	for _, listing := range []string{"<Contents><Key>x</Key></Contents>", "<IsTruncated>true</IsTruncated><NextContinuationToken>1</NextContinuationToken>", ""} {
		serve(t, func(w http.ResponseWriter, r *http.Request) {
			if listing == "" || !r.URL.Query().Has("list-type") {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			fmt.Fprintf(w, "<ListBucketResult>%s</ListBucketResult>", listing)
		})
		err := getError(t, open(t, "s3://bucket", Options{}))
		check.True(t, errors.Is(err, store.ErrDenied), "listing %q: %v", listing, err)
	}
}

// MinIO checks the signature, and the proxy before it that the header is there and is signed.
func TestRequesterPays(t *testing.T) {
	server, _ := s3server.Real(t)
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Amz-Request-Payer") != "requester" || !strings.Contains(r.Header.Get("Authorization"), "x-amz-request-payer") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		s3server.Forward(server.URL).ServeHTTP(w, r)
	})
	check.ErrorContains(t, getError(t, open(t, "s3://datasets", Options{})), "Options.S3.RequesterPays")
	s := open(t, "s3://datasets/prefix", Options{RequesterPays: true})
	storetest.Run(t, s, s)
}

func TestDualStackEndpointsAreKept(t *testing.T) {
	var host atomic.Value
	proxy, err := url.Parse(serve(t, func(_ http.ResponseWriter, r *http.Request) { host.Store(r.Host) }))
	check.NoError(t, err)
	expect := func(endpoint, want string) {
		t.Helper()
		s := open(t, "s3://bucket", Options{Endpoint: "http://" + endpoint})
		s.(*bucket).settings.transport.Proxy = http.ProxyURL(proxy) // so that the request stays on loopback
		check.NoError(t, getError(t, s))
		check.Equal(t, host.Load(), any("bucket."+want))
	}
	expect("s3.dualstack.eu-west-1.amazonaws.com", "s3.dualstack.eu-west-1.amazonaws.com")
	expect("s3.eu-west-1.amazonaws.com", "s3.eu-west-1.amazonaws.com")
	t.Setenv("AWS_USE_DUALSTACK_ENDPOINT", "true")
	expect("s3.amazonaws.com", "s3.dualstack.us-east-1.amazonaws.com")
}
