package redact

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
)

type sensitiveKey struct{}

// Sensitive marks the requests made with a context as holding values of a Secret, which [Warnings] keeps out of the log.
func Sensitive(ctx context.Context) context.Context {
	return context.WithValue(ctx, sensitiveKey{}, true)
}

// IsSensitive reports whether a context comes from [Sensitive].
func IsSensitive(ctx context.Context) bool { return ctx.Value(sensitiveKey{}) != nil }

// Warnings wraps a transport. It withholds the text of the server's warnings about a [Sensitive] request, because client-go logs
// them and an admission policy or webhook can quote anything in them.
func Warnings(next http.RoundTripper) http.RoundTripper { return warnings{next} }

type warnings struct{ next http.RoundTripper }

func (w warnings) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := w.next.RoundTrip(req)
	if err != nil || !IsSensitive(req.Context()) {
		return resp, err
	}
	for i, text := range resp.Header["Warning"] {
		source := cmp.Or(admissionDenial.FindString(text), "the server")
		resp.Header["Warning"][i] = "299 - " + strconv.Quote("a warning from "+source+" is withheld, as it may quote a Secret")
	}
	return resp, nil
}

// WrappedRoundTripper lets client-go reach the transport, to close its connections.
func (w warnings) WrappedRoundTripper() http.RoundTripper { return w.next }
