package observe_test

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/engine/internal/observe"
)

func TestServesOnlyItsOwnFiles(t *testing.T) {
	for request, want := range map[string]int{
		"GET /": 200, "GET /page.js": 200, "GET /page.css": 200, "GET /icon.svg": 200,
		"GET /assets/": 404, "GET /page.go": 404, "POST /": 405,
	} {
		method, path, _ := strings.Cut(request, " ")
		reply := httptest.NewRecorder()
		observe.PageHandler().ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), method, path, nil))
		if reply.Code != want {
			t.Errorf("%s: got %d, want %d", request, reply.Code, want)
		}
		policy := reply.Header().Get("Content-Security-Policy")
		if want == 200 && (!strings.HasPrefix(policy, "default-src 'none';") || strings.ContainsAny(policy, "*:") || strings.Contains(policy, "unsafe")) {
			t.Errorf("%s: the policy %q allows more than the page's own files", request, policy)
		}
	}
}
