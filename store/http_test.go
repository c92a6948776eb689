package store_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/store"
)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func sendDigits(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Unix(1, 0), strings.NewReader("0123456789"))
}

func openWeb(t *testing.T, root string) store.Store {
	web, err := store.HTTP(root)
	check.NoError(t, err)
	return web
}

func readDigits(t *testing.T, web store.Store, name string) {
	t.Helper()
	for i := range int64(10) {
		body, _, err := web.Get(t.Context(), name, store.Range{Offset: i, Length: 1})
		check.NoError(t, err)
		data, err := io.ReadAll(body)
		check.NoError(t, errors.Join(err, body.Close()))
		check.Equal(t, string(data), fmt.Sprint(i))
	}
}

func TestRedirectsAreReusedUntilTheyExpire(t *testing.T) {
	t.Setenv("SHARDCTL_HTTP_TOKEN", "token")
	t.Setenv("SHARDCTL_HTTP_HOSTS", "127.0.0.1")
	t.Setenv("SHARDCTL_HTTP_HEADERS", "X-Api-Key: key\r\nX-Team: a, b\n")
	for _, expired := range []int{http.StatusBadRequest, http.StatusForbidden, http.StatusGone, 618} {
		var lookups, key, leaks atomic.Int64
		signature := func(r *http.Request) string { return url.QueryEscape(fmt.Sprint(key.Load(), r.Header.Get("Range"))) }
		cdn := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization")+r.Header.Get("X-Api-Key")+r.Referer() != "" {
				leaks.Add(1)
			}
			if r.URL.RawQuery != fmt.Sprint(key.Load()) && r.URL.RawQuery != signature(r) {
				w.WriteHeader(expired)
				return
			}
			sendDigits(w, r)
		})
		web := openWeb(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Header.Get("Authorization") != "Bearer token" || r.Header.Get("X-Api-Key") != "key" || r.Header.Get("X-Team") != "a, b":
				w.WriteHeader(http.StatusUnauthorized)
			case r.URL.Path == "/here":
				sendDigits(w, r)
			case !strings.HasPrefix(r.URL.Path, "/moved/"):
				lookups.Add(1)
				http.Redirect(w, r, "/moved"+r.URL.Path, http.StatusMovedPermanently)
			default:
				http.Redirect(w, r, cdn+"/?"+signature(r), http.StatusFound)
			}
		}))
		readDigits(t, web, "a") // which shows how the server redirects
		lookups.Store(0)
		for _, name := range []string{"a", "b", "here", "b"} {
			readDigits(t, web, name)
		}
		check.Equal(t, lookups.Load(), 1)
		key.Add(1)
		readDigits(t, web, "b")
		check.Equal(t, []int64{lookups.Load(), leaks.Load()}, []int64{2, 0})
	}
}

func TestAMirrorThatKeepsFailingIsGivenUp(t *testing.T) {
	var mirror atomic.Value
	mirror.Store(serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	web := openWeb(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, mirror.Load().(string), http.StatusFound)
	}))
	for range 3 {
		_, err := web.Stat(t.Context(), "a")
		check.ErrorContains(t, err, "502")
		mirror.Store(serve(t, sendDigits))
	}
	readDigits(t, web, "a")
}

func TestBadRedirectsAreFinalAndNotPrinted(t *testing.T) {
	for location, want := range map[string]string{"/again?secret": "more than 10 times", "http://127.0.0.1:port/?secret": "not valid"} {
		_, err := openWeb(t, serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", location)
			w.WriteHeader(http.StatusFound)
		})).Stat(t.Context(), "a")
		check.ErrorContains(t, err, want)
		_, isTransient := errors.AsType[*store.Transient](err)
		check.True(t, !isTransient && !strings.Contains(err.Error(), "secret"), "%v", err)
	}
}

func TestWhoGetsTheToken(t *testing.T) {
	var got atomic.Value
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		got.Store(r.Header.Get("Authorization"))
		sendDigits(w, r)
	})
	t.Setenv("SHARDCTL_HTTP_TOKEN", "token")
	for _, c := range []struct{ hosts, user, want string }{{"a.example, 127.0.0.1", "", "Bearer token"}, {"a.example", "", ""}, {"", "", ""}, {"127.0.0.1:1", "", ""}, {"127.0.0.1", "u:p@", "Basic dTpw"}} {
		t.Setenv("SHARDCTL_HTTP_HOSTS", c.hosts)
		readDigits(t, openWeb(t, strings.Replace(server, "//", "//"+c.user, 1)), "a")
		check.Equal(t, got.Load(), any(c.want))
	}
	t.Setenv("SHARDCTL_HTTP_HOSTS", "")
	for _, headers := range []string{"secret", "Bearer secret: x", "Range: secret", "Authorization: secret"} {
		t.Setenv("SHARDCTL_HTTP_HEADERS", headers)
		_, err := store.HTTP(server)
		check.ErrorContains(t, err, "SHARDCTL_HTTP_HEADERS")
		check.True(t, !strings.Contains(err.Error(), "secret"), "%v", err)
	}
}

func TestARefusalSaysThatSecretsWereWithheld(t *testing.T) {
	t.Setenv("SHARDCTL_HTTP_HEADERS", "X-Api-Key: secret")
	for _, status := range []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound} {
		server := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Api-Key") != "" {
				t.Error("a host that is not listed got the header")
			}
			w.WriteHeader(status)
		})
		_, err := openWeb(t, server).Stat(t.Context(), "a")
		check.ErrorContains(t, err, "add "+strings.TrimPrefix(server, "http://")+" to SHARDCTL_HTTP_HOSTS")
	}
}

func TestMain(m *testing.M) { check.Main(m) }
