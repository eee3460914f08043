package kinds

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

func TestDiscoveryGoesOnPastAGroupThatIsDown(t *testing.T) {
	resources := func(names ...string) string {
		for i, name := range names {
			names[i] = fmt.Sprintf(`{"name": %q, "kind": "K", "verbs": ["list", "patch"]}`, name)
		}
		return `{"resources": [{"name": "reviews", "kind": "Review", "verbs": ["list"]}, ` + strings.Join(names, ",") + "]}"
	}
	replies := map[string]string{
		"/apis": `{"groups": [{"name": "down", "versions": [{"groupVersion": "down/v1", "version": "v1"}]},
			{"name": "up", "versions": [{"groupVersion": "up/v2", "version": "v2"}, {"groupVersion": "up/v1", "version": "v1"}]}]}`,
		"/api/v1": resources("pods", "pods/status"), "/apis/up/v2": resources("both"), "/apis/up/v1": resources("both", "old"),
	}
	// The server's address has a path of its own, as it does behind some proxies.
	server := httptest.NewServer(http.StripPrefix("/proxy", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch reply, ok := replies[r.URL.Path]; {
		case ok:
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, reply)
		case r.URL.Path == "/apis/down/v1":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			http.NotFound(w, r)
		}
	})))
	defer server.Close()
	resolver, err := Connect(&rest.Config{Host: server.URL + "/proxy"})
	if err != nil {
		t.Fatal(err)
	}

	var found, warnings []string
	all, err := resolver.All(t.Context(), []string{"list", "patch"}, func(err error) { warnings = append(warnings, err.Error()) })
	for _, r := range all {
		found = append(found, r.Kind.GroupVersion().String()+"/"+r.Plural)
	}
	if want := "[v1/pods up/v2/both up/v1/old]"; err != nil || fmt.Sprint(found) != want {
		t.Errorf("found %v (error: %v), want %s", found, err, want)
	}
	if len(warnings) != 1 || !strings.Contains(warnings[0], "down/v1") {
		t.Errorf("the warnings are %q, want one about down/v1", warnings)
	}
	for group, absent := range map[string]bool{"down": false, "absent": true} {
		_, err := resolver.Resolve(t.Context(), schema.GroupVersionKind{Group: group, Version: "v1", Kind: "K"})
		if err == nil || errors.Is(err, ErrNotServed) != absent {
			t.Errorf("resolving a kind in the group %q: %v", group, err)
		}
	}
}
