package cluster

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Request is what a [Proxy] saw of one API request.
type Request struct {
	Time time.Time
	// Verb is get, list, watch, create, update, patch, apply, delete or discovery.
	Verb string
	// Resource is the plural. For a create, Name is empty: look in Body.
	Group, Version, Resource, Subresource, Namespace, Name string
	Query                                                  url.Values
	// MetadataOnly says that the client asked for PartialObjectMetadata.
	MetadataOnly bool
	Body         []byte
	// Code is the reply's status: 0 before there is one, and for a dropped request.
	Code int
}

// String returns the request as "verb resource/subresource namespace/name".
func (r Request) String() string {
	resource := strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/")
	if r.Verb == "discovery" {
		resource = strings.Trim(r.Group+"/"+r.Version, "/")
	}
	return strings.TrimSpace(r.Verb + " " + resource + " " + strings.Trim(r.Namespace+"/"+r.Name, "/"))
}

// Match picks requests. Nil picks all.
type Match func(Request) bool

func (m Match) matches(r Request) bool { return m == nil || m(r) }

// On matches a verb and a resource, such as "jobs" or "jobs/status". An empty string matches any.
func On(verb, resource string) Match {
	return func(r Request) bool {
		return (verb == "" || verb == r.Verb) &&
			(resource == "" || resource == strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/"))
	}
}

// Writes matches the requests that change something.
func Writes(r Request) bool {
	return slices.Contains([]string{"create", "update", "patch", "apply", "delete"}, r.Verb)
}

// Lists matches the requests that start from nothing: a streamed list, or the first page of a plain one.
func Lists(r Request) bool {
	return r.Verb == "list" && !r.Query.Has("continue") || r.Verb == "watch" && r.Query.Get("sendInitialEvents") == "true"
}

// stream is the same for the lists and watches of one informer.
func (r Request) stream() string {
	parts := []string{r.Group, r.Version, r.Resource, r.Namespace, r.Query.Get("labelSelector"), r.Query.Get("fieldSelector")}
	if r.MetadataOnly {
		parts = append(parts, "metadata")
	}
	return strings.Join(parts, " ")
}

func parseRequest(req *http.Request) Request {
	r := Request{
		Time:         time.Now(),
		Verb:         "discovery",
		Query:        req.URL.Query(),
		MetadataOnly: strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadata"),
	}
	path := strings.Split(strings.Trim(req.URL.Path, "/"), "/")
	next := func() (part string) {
		if len(path) > 0 {
			part, path = path[0], path[1:]
		}
		return part
	}
	switch next() {
	case "apis":
		r.Group = next()
	case "api":
	default:
		return r
	}
	if r.Version = next(); len(path) == 0 {
		return r
	}
	if len(path) > 2 && path[0] == "namespaces" && path[2] != "status" && path[2] != "finalize" {
		r.Namespace, path = path[1], path[2:]
	}
	r.Resource, r.Name, r.Subresource = next(), next(), next()

	switch {
	case req.Method == http.MethodPost:
		r.Verb = "create"
	case req.Method == http.MethodPut:
		r.Verb = "update"
	case strings.HasPrefix(req.Header.Get("Content-Type"), "application/apply-patch"):
		r.Verb = "apply"
	case req.Method != http.MethodGet:
		r.Verb = strings.ToLower(req.Method)
	case r.Query.Get("watch") == "true":
		r.Verb = "watch"
	case r.Name == "":
		r.Verb = "list"
	default:
		r.Verb = "get"
	}
	return r
}
