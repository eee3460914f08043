package connection

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// observer reports each request's API verb and status code.
type observer struct {
	next    http.RoundTripper
	observe func(verb, code string)
}

func (o observer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := o.next.RoundTrip(req)
	switch {
	case err == nil:
		o.observe(verb(req), strconv.Itoa(resp.StatusCode))
	case req.Context().Err() == nil: // A request that we cancelled says nothing about the server.
		o.observe(verb(req), "error")
	}
	return resp, err
}

// WrappedRoundTripper lets client-go reach the transport, to close its connections.
func (o observer) WrappedRoundTripper() http.RoundTripper { return o.next }

func verb(req *http.Request) string {
	switch req.Method {
	case http.MethodPost:
		return "create"
	case http.MethodPut:
		return "update"
	case http.MethodDelete:
		return "delete"
	case http.MethodPatch:
		if req.Header.Get("Content-Type") == string(types.ApplyYAMLPatchType) {
			return "apply"
		}
		return "patch"
	}
	if req.URL.Query().Get("watch") == "true" {
		return "watch"
	}

	// The server's address may have a path of its own before /api or /apis.
	path := strings.Split(req.URL.Path, "/")
	root := slices.IndexFunc(path, func(part string) bool { return part == "api" || part == "apis" })
	start := root + 2
	if root >= 0 && path[root] == "apis" {
		start++
	}
	if root < 0 || start >= len(path) {
		return "discovery"
	}
	path = path[start:]
	if len(path) > 2 && path[0] == "namespaces" {
		path = path[2:]
	}
	if len(path) == 1 {
		return "list"
	}
	return "get"
}
