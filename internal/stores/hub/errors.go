package hub

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/store"
)

func isRefusal(reply *http.Response) bool {
	return reply.StatusCode == http.StatusUnauthorized || reply.StatusCode == http.StatusForbidden || reply.Header.Get("X-Error-Code") == "RepoNotFound"
}

// classify returns nil for a reply with the bytes that were asked for, and closes any other. A refusal is no
// store.ErrDenied, which callers take for a single file or listing that they can do without.
func (r *repository) classify(reply *http.Response, err error, tokenOrigin string) error {
	if err != nil {
		final, cause := httpx.Cause(err)
		if _, isLimited := errors.AsType[*httpx.RateLimited](cause); isLimited && tokenOrigin == "" {
			cause = fmt.Errorf("%w (the Hub allows more with a token in HF_TOKEN)", cause)
		}
		if final {
			return cause
		}
		return &store.Transient{Err: cause}
	}
	status := reply.StatusCode
	if status == http.StatusOK || status == http.StatusPartialContent {
		return nil
	}
	httpx.Discard(reply)
	const logIn = "set HF_TOKEN, or run hf auth login"
	page := r.endpoint.Scheme + "://" + r.endpoint.Host + r.endpoint.EscapedPath() + "/datasets/" + r.name
	code, message := reply.Header.Get("X-Error-Code"), reply.Header.Get("X-Error-Message")
	switch {
	case status == http.StatusRequestedRangeNotSatisfiable:
		return store.ErrChanged
	case httpx.IsTransientStatus(status):
		return &store.Transient{Err: fmt.Errorf("%s answered %s", reply.Request.URL.Host, reply.Status), RetryAfter: httpx.RetryAfter(reply.Header)}
	case reply.Request.URL.Host != r.endpoint.Host:
		return fmt.Errorf("the Hub sent us to %s for it, which answered %s", reply.Request.URL.Host, reply.Status)
	case code == "GatedRepo" && tokenOrigin == "":
		return fmt.Errorf("the dataset %s is gated: accept its terms at %s, and then %s", r.name, page, logIn)
	case code == "GatedRepo":
		return fmt.Errorf("the dataset %s is gated, and the token in %s has no access: accept its terms or request access at %s, and let the token read gated repositories",
			r.name, tokenOrigin, page)
	case code == "RevisionNotFound":
		return fmt.Errorf("the dataset %s has no revision %q (%s shows its branches and tags; type a slash in one as %%2F)", r.name, r.revision, page)
	case status == http.StatusUnauthorized && tokenOrigin != "" && code != "RepoNotFound":
		return fmt.Errorf("the Hub refuses the token in %s: it is wrong or has expired (%s)", tokenOrigin, logIn)
	case tokenOrigin == "" && (code == "RepoNotFound" || status == http.StatusUnauthorized):
		return fmt.Errorf("the dataset %s does not exist, or is private (check its name; for a private one, %s)", r.name, logIn)
	case code == "RepoNotFound":
		return fmt.Errorf("the dataset %s does not exist, or is private and the token in %s has no access (check its name, and the token's permissions)", r.name, tokenOrigin)
	case status == http.StatusNotFound:
		return store.ErrNotFound
	case message != "":
		return fmt.Errorf("the Hub answered %s: %q", reply.Status, message)
	}
	return fmt.Errorf("the Hub answered %s", reply.Status)
}
