package hint

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/shardctl/shardctl/store"
)

// refusal is an error that is the request's fault.
type refusal struct {
	error
	status int
}

func refuse(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

func malformed(format string, args ...any) error {
	return refuse(http.StatusBadRequest, format, args...)
}

// answerError gives 5xx only for temporary failures, since clients try those again for minutes.
func answerError(w http.ResponseWriter, err error) {
	status := http.StatusFailedDependency
	if refused, ok := errors.AsType[refusal](err); ok {
		status = refused.status
	} else if transient := (*store.Transient)(nil); errors.As(err, &transient) || errors.Is(err, context.Canceled) {
		status = http.StatusServiceUnavailable
	}
	if status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	w.Header().Del("Content-Range")
	w.Header().Del("ETag")
	http.Error(w, err.Error(), status)
}

// A token must stand in a URL as it is, and mean nothing to a brace pattern.
var tokenPattern = regexp.MustCompile(`^[A-Za-z0-9._~-]*$`)

const tokenIsNeeded = "a token is needed: set SHARDCTL_TOKEN, or pass --token-file"

func checkToken(token string, address *net.TCPAddr) error {
	switch {
	case !tokenPattern.MatchString(token):
		return errors.New("the token may have only letters, digits and . _ ~ - (openssl rand -hex 16 makes one)")
	case token == "" && !address.IP.IsLoopback():
		return fmt.Errorf("%s can be reached from other machines, so %s", address, tokenIsNeeded)
	}
	return nil
}

var crossOrigin = http.NewCrossOriginProtection()

// admit checks the token. Without one, it keeps out the machine's other users, and the web pages that a browser shows.
func admit(token string, w http.ResponseWriter, r *http.Request) error {
	if token == "" {
		host := (&url.URL{Host: r.Host}).Hostname()
		if (net.ParseIP(host) == nil && !strings.EqualFold(host, "localhost")) || crossOrigin.Check(r) != nil {
			return refuse(http.StatusForbidden, "without a token, the service answers only at localhost or an IP address, and not to web pages")
		}
		if !isFromOwnUser(r) {
			return refuse(http.StatusForbidden, "the service answers only the user who started it; for others, %s", tokenIsNeeded)
		}
		return nil
	}
	user, password, _ := r.BasicAuth()
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		bearer = ""
	}
	for _, given := range []string{password, user, bearer, r.URL.Query().Get("token")} {
		if subtle.ConstantTimeCompare([]byte(given), []byte(token)) == 1 {
			return nil
		}
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="shardctl"`)
	return refuse(http.StatusUnauthorized, "the token is missing or wrong: give it as http://:TOKEN@HOST:PORT/, as ?token=TOKEN, or as a bearer token")
}

func noSuchShard(name string) error {
	return refuse(http.StatusNotFound, "no shard named %.200q is served here", name)
}
