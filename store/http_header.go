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

// headerFor returns what the environment adds to each request to a server. Its errors repeat no value, as any may be a secret.
func headerFor(server *url.URL) (http.Header, error) {
	header := http.Header{}
	hosts := strings.Fields(strings.ToLower(strings.ReplaceAll(os.Getenv(hostsVariable), ",", " ")))
	if len(hosts) > 0 && !slices.Contains(hosts, strings.ToLower(server.Host)) && !slices.Contains(hosts, strings.ToLower(server.Hostname())) {
		return header, nil
	}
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
	if server.User != nil { // the URL's own credentials are the more specific
		header.Del("Authorization")
	}
	return header, nil
}
