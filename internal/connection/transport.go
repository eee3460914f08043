package connection

import (
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip" // It takes about half the CPU of the standard library's.
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/redact"
)

// transport is what a connection adds to each request: compression, a count, and the redaction of warnings.
type transport struct {
	next     http.RoundTripper
	compress bool
	// observe, if not nil, is told each request's API verb and status code.
	observe func(verb, code string)
}

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	// Only lists across all namespaces are compressed. Those are the long ones, and are cheaper to read so. Watches of one
	// namespace can be thousands, and each would hold a decompressor.
	compress := t.compress && req.Method == http.MethodGet && !strings.Contains(req.URL.Path, "/namespaces/")
	if compress {
		req = req.Clone(req.Context())
		req.Header.Set("Accept-Encoding", "gzip")
	}
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		if t.observe != nil && req.Context().Err() == nil { // A request that we cancelled says nothing about the server.
			t.observe(verb(req), "error")
		}
		return resp, err
	}
	if t.observe != nil {
		t.observe(verb(req), strconv.Itoa(resp.StatusCode))
	}
	if compress && resp.Header.Get("Content-Encoding") == "gzip" {
		resp.Header.Del("Content-Encoding")
		resp.Header.Del("Content-Length")
		resp.Body, resp.ContentLength, resp.Uncompressed = &gzipBody{ReadCloser: resp.Body}, -1, true
	}
	redact.Warnings(req.Context(), resp.Header)
	return resp, nil
}

// WrappedRoundTripper lets client-go reach the transport, to close its connections.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

// gzipBody starts to decompress at the first read, because a watch may send nothing for a long time.
type gzipBody struct {
	io.ReadCloser
	plain *gzip.Reader
	err   error
}

func (b *gzipBody) Read(p []byte) (int, error) {
	if b.plain == nil && b.err == nil {
		b.plain, b.err = gzip.NewReader(b.ReadCloser)
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.plain.Read(p)
}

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
