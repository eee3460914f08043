package connection

import (
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/gzip" // It takes about half the CPU of the standard library's.
)

// gzipTransport asks for compression only across all namespaces. Those lists are the long ones, and are cheaper to
// read compressed. Watches of one namespace can be thousands, and each would hold a decompressor.
type gzipTransport struct{ next http.RoundTripper }

func (t gzipTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodGet || strings.Contains(req.URL.Path, "/namespaces/") {
		return t.next.RoundTrip(req)
	}
	req = req.Clone(req.Context())
	req.Header.Set("Accept-Encoding", "gzip")
	resp, err := t.next.RoundTrip(req)
	if err == nil && resp.Header.Get("Content-Encoding") == "gzip" {
		resp.Header.Del("Content-Encoding")
		resp.Header.Del("Content-Length")
		resp.Body, resp.ContentLength, resp.Uncompressed = &gzipBody{ReadCloser: resp.Body}, -1, true
	}
	return resp, err
}

// WrappedRoundTripper lets client-go reach the transport, to close its connections.
func (t gzipTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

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
