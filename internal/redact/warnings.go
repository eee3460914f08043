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

// Warnings withholds the text of the server's warnings in the reply to a [Sensitive] request, because client-go logs them and an
// admission policy or webhook can quote anything in them.
func Warnings(ctx context.Context, reply http.Header) {
	if !IsSensitive(ctx) {
		return
	}
	for i, text := range reply["Warning"] {
		source := cmp.Or(admissionDenial.FindString(text), "the server")
		reply["Warning"][i] = "299 - " + strconv.Quote("a warning from "+source+" is withheld, as it may quote a Secret")
	}
}
