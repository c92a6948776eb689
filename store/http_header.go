package store

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	tokenVariable   = "SHARDCTL_HTTP_TOKEN"
	headersVariable = "SHARDCTL_HTTP_HEADERS"
	hostsVariable   = "SHARDCTL_HTTP_HOSTS"
)

// isListed reports whether a server may have the secrets. A source can name any host, and may come from somebody else.
func isListed(server *url.URL) bool {
	hosts := strings.Fields(strings.ToLower(strings.ReplaceAll(os.Getenv(hostsVariable), ",", " ")))
	return slices.Contains(hosts, strings.ToLower(server.Host)) || slices.Contains(hosts, strings.ToLower(server.Hostname()))
}

// withheldFrom explains a server's refusal where there are secrets that it was not sent. Otherwise it is empty.
func withheldFrom(server *url.URL) string {
	if os.Getenv(tokenVariable)+os.Getenv(headersVariable) == "" || isListed(server) {
		return ""
	}
	return fmt.Sprintf("if it should get %s and %s, add %s to %s", tokenVariable, headersVariable, server.Host, hostsVariable)
}

// headerFor returns what the environment adds to each request to a server. Its errors repeat no value, as any may be a secret.
func headerFor(server *url.URL) (http.Header, error) {
	header := http.Header{}
	for i, line := range strings.Split(os.Getenv(headersVariable), "\n") {
		name, value, hasColon := strings.Cut(strings.TrimSpace(line), ":")
		switch {
		case name == "" && !hasColon:
		case !hasColon || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return nil, fmt.Errorf(`line %d of %s is not of the form "Name: value"`, i+1, headersVariable)
		case slices.Contains([]string{"Range", "Accept-Encoding", "Host"}, http.CanonicalHeaderKey(name)):
			return nil, fmt.Errorf("%s cannot set %s, which decides what is read", headersVariable, name)
		default:
			header.Add(name, strings.TrimSpace(value))
		}
	}
	switch token := strings.TrimSpace(os.Getenv(tokenVariable)); {
	case token == "":
	case !httpguts.ValidHeaderFieldValue(token):
		return nil, fmt.Errorf("%s holds a line break or another control character", tokenVariable)
	case header.Get("Authorization") != "":
		return nil, fmt.Errorf("%s and %s both set Authorization (unset one)", tokenVariable, headersVariable)
	default:
		header.Set("Authorization", "Bearer "+token)
	}
	if !isListed(server) {
		return nil, nil
	}
	if server.User != nil { // the URL's own credentials are the more specific
		header.Del("Authorization")
	}
	return header, nil
}
