package connection

import (
	"net/http/httptest"
	"strings"
	"testing"
)

func TestVerb(t *testing.T) {
	for request, want := range map[string]string{
		"GET /api/v1":                              "discovery",
		"GET /apis/batch/v1":                       "discovery",
		"GET /api/v1/namespaces":                   "list",
		"GET /api/v1/namespaces/a":                 "get",
		"GET /api/v1/namespaces/a/pods":            "list",
		"GET /api/v1/namespaces/a/pods/b":          "get",
		"GET /api/v1/pods?watch=true":              "watch",
		"GET /clusters/one/apis/batch/v1/jobs":     "list",
		"POST /apis/batch/v1/namespaces/a/jobs":    "create",
		"PATCH /apis/batch/v1/namespaces/a/jobs/b": "patch",
	} {
		method, target, _ := strings.Cut(request, " ")
		if got := verb(httptest.NewRequestWithContext(t.Context(), method, target, nil)); got != want {
			t.Errorf("%s is %s, want %s", request, got, want)
		}
	}
}
