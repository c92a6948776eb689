package s3server

import (
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

// Quirk changes the embedded server's reply into what another service would send, and reports whether it did.
// existed says whether the object was there before the request.
type Quirk func(request *http.Request, existed bool, reply *httptest.ResponseRecorder) bool

var listedObject = regexp.MustCompile(`(?s)<Contents>.*?</Contents>`)

// Quirks are the documented ways in which services differ.
var Quirks = map[string]Quirk{
	"Google fails to delete a missing key": func(request *http.Request, existed bool, reply *httptest.ResponseRecorder) bool {
		return request.Method == http.MethodDelete && !existed && !request.URL.Query().Has("uploadId") && fail(reply, http.StatusNotFound, "NoSuchKey")
	},
	"Ceph denies a missing key": func(request *http.Request, _ bool, reply *httptest.ResponseRecorder) bool {
		return reply.Code == http.StatusNotFound && request.URL.RawQuery == "" && fail(reply, http.StatusForbidden, "AccessDenied")
	},
	"S3 Express lists in no order": func(_ *http.Request, _ bool, reply *httptest.ResponseRecorder) bool {
		if !strings.Contains(reply.Header().Get("Content-Type"), "xml") {
			return false
		}
		objects := listedObject.FindAllString(reply.Body.String(), -1)
		slices.Reverse(objects)
		rest := objects
		reversed := listedObject.ReplaceAllStringFunc(reply.Body.String(), func(string) (object string) {
			object, rest = rest[0], rest[1:]
			return object
		})
		reply.Body.Reset()
		reply.Body.WriteString(reversed)
		return len(objects) > 1
	},
	"an object has Expires 0": func(_ *http.Request, existed bool, reply *httptest.ResponseRecorder) bool {
		reply.Header().Set("Expires", "0")
		return existed
	},
	"a gateway sends no Last-Modified": func(_ *http.Request, existed bool, reply *httptest.ResponseRecorder) bool {
		reply.Header().Del("Last-Modified")
		return existed
	},
}

func fail(reply *httptest.ResponseRecorder, status int, code string) bool {
	*reply = *httptest.NewRecorder()
	reply.WriteHeader(status)
	_, _ = reply.WriteString("<Error><Code>" + code + "</Code></Error>")
	return true
}

// Forward passes requests on to a server as they are, so that their signatures hold.
func Forward(server string) http.Handler {
	target, _ := url.Parse(server) // one of our own
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0) // it complains of every request that a reader cancels
	return proxy
}

// Quirky is Fake with a quirk. It returns the count of the replies that the quirk has changed.
func Quirky(t *testing.T, quirk Quirk) *atomic.Int64 {
	t.Helper()
	server, err := Embedded()
	check.NoError(t, err)
	t.Cleanup(server.Close)
	inner, fired := Forward(server.URL), &atomic.Int64{}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		before, reply := httptest.NewRecorder(), httptest.NewRecorder()
		inner.ServeHTTP(before, httptest.NewRequest(http.MethodHead, request.URL.EscapedPath(), nil))
		inner.ServeHTTP(reply, request)
		if quirk(request, before.Code == http.StatusOK, reply) {
			fired.Add(1)
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	}))
	t.Cleanup(front.Close)
	for name, value := range Env(front.URL) {
		t.Setenv(name, value)
	}
	return fired
}
