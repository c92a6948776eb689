package httpx

import "net/http"

// ServiceHeader is on every reply of the prefetch service, so that a client knows it without asking.
const ServiceHeader = "Shardctl-Service"

// IsFromService reports whether the server that was asked, and no other that it redirected to, is the prefetch service.
func IsFromService(reply *http.Response) bool {
	return reply.Header.Get(ServiceHeader) != "" && reply.Request.Response == nil
}
