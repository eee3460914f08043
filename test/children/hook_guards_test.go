package children_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestHookBadRepliesChangeNothing(t *testing.T) {
	// Each would create a child, prune another and write a status, were it not for its flaw.
	with := func(flaw string) string {
		return "{status: {a: 1}, children: [" + configMap("new", "1") + ", " + flaw + "]}"
	}
	raw := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
	}
	var many []string
	for i := range 700 {
		many = append(many, fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "%0250d"}}`, i))
	}
	cases := map[string]struct {
		reply        string
		serve        http.HandlerFunc
		reason, part string
	}{
		"cut":        {serve: raw(`{"children": [`), reason: "HookFailed", part: "not valid JSON"},
		"trailing":   {serve: raw(`{"children": []} {}`), reason: "HookFailed", part: "not valid JSON"},
		"no-body":    {serve: raw(``), reason: "HookFailed", part: "not a JSON object"},
		"wrong-type": {reply: "{children: {a: 1}}", reason: "HookFailed", part: "children has the wrong type"},
		"large":      {serve: raw(`{"children": []}` + strings.Repeat(" ", 16<<20)), reason: "HookFailed", part: "larger than 16 MiB"},
		"many-values": {serve: raw(`{"children": [], "status": {"a": [` + strings.Repeat(`{"a":1},`, 250_000) + `{}]}}`),
			reason: "HookFailed", part: "more than 200000 JSON objects"},
		"deep": {reply: "{children: [], status: " + strings.Repeat("{a: ", 300) + "1" + strings.Repeat("}", 301),
			reason: "HookFailed", part: "more than 256 levels"},
		"many-owners": {reply: with(configMap("b, ownerReferences: ["+strings.Repeat("null, ", 10_001)+"]", "1")),
			reason: "ReplyRefused", part: "more than 10000 labels"},
		"late":       {serve: func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }, reason: "HookFailed", part: "within 3s"},
		"redirected": {serve: http.RedirectHandler("/elsewhere", http.StatusTemporaryRedirect).ServeHTTP, reason: "HookFailed", part: "redirects are not followed"},
		"crashed": {serve: func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "hunter2", http.StatusInternalServerError) },
			reason: "HookFailed", part: "answered 500"},
		"too-many":    {serve: raw(`{"children": [` + strings.Join(many, ",") + `]}`), reason: "ReplyRefused", part: "the limit is 204800"},
		"no-list":     {reply: "{status: {a: 1}}", reason: "ReplyRefused", part: "no list of children"},
		"null-list":   {reply: "{children: null, finalized: true}", reason: "ReplyRefused", part: "no list of children"},
		"undeclared":  {reply: with(secret), reason: "ReplyRefused", part: "Secret is not a declared kind"},
		"elsewhere":   {reply: with(configMap("default/a", "1")), reason: "ReplyRefused", part: `namespace "default"`},
		"twice":       {reply: with(configMap("NS/new", "2")), reason: "ReplyRefused", part: "listed twice"},
		"null-child":  {reply: with("null"), reason: "ReplyRefused", part: "needs an apiVersion"},
		"nameless":    {reply: with("{apiVersion: v1, kind: ConfigMap}"), reason: "ReplyRefused", part: "needs a metadata.name"},
		"path-name":   {reply: with(configMap("'..'", "1")), reason: "ReplyRefused", part: "metadata.name"},
		"bad-label":   {reply: with(configMap("b, labels: {a: 'b c'}", "1")), reason: "ReplyRefused", part: "metadata.labels"},
		"typed-label": {reply: with(configMap("b, labels: {a: 1}", "1")), reason: "ReplyRefused", part: "metadata is malformed"},
	}
	r := newHookRig(t, func(c call, w http.ResponseWriter, req *http.Request) string {
		name := c.Parent.GetName()
		if c.Parent.GetGeneration() == 1 {
			return "{children: [" + configMap(name, "1") + "]}"
		}
		if cases[name].serve != nil {
			cases[name].serve(w, req)
		}
		return cases[name].reply
	})
	r.serve(things, "timeout: 3s, "+configMaps)
	for name := range cases {
		r.apply(parent("Thing", name, "{size: 1}"))
	}
	for name := range cases {
		r.await("Thing "+name, upToDate)
	}
	r.settle()
	r.proxy.Reset()
	for name := range cases {
		r.patch("Thing "+name, "spec: {size: 2}")
	}
	for name, c := range cases {
		r.warned(name, c.reason, c.part)
	}
	r.wantWrites()
	cluster.Must(t, equal("calls that followed the redirect", len(r.callsTo("/elsewhere")), 0))
	r.leaksNothing()
}

func (r *rig) leaksNothing() {
	r.t.Helper()
	if text := r.events() + r.Log(); strings.Contains(text, "hunter2") {
		r.t.Errorf("a Secret's value is in the Events or the log:\n%s", text)
	}
}

func TestHookSecrets(t *testing.T) {
	r := newHookRig(t, fromSpec)
	const config = "customizeURL: 'HOOK/customize', children: [{apiVersion: v1, kind: Secret}]"
	r.serve(things, config)
	r.apply(secret)
	r.apply(parent("Thing", "asks", "{sync: {children: []}, customize: {relatedResources: [{apiVersion: v1, resource: secrets}]}}"))
	r.warned("asks", "ReplyRefused", "allowSecrets")
	r.apply(parent("Thing", "far", "{customize: {relatedResources: [{apiVersion: v1, resource: configmaps, namespace: default}]}}"))
	r.warned("far", "ReplyRefused", `namespace "default"`)
	cluster.Must(t, equal("calls to the sync hook", len(r.callsTo("/sync")), 0))

	// Naming a Secret that is not the parent's does not get it sent either.
	r.apply(parent("Thing", "names", "{customize: {}, sync: {children: ["+secret+"]}}"))
	r.warned("names", "SyncFailed", "not made for this parent")
	r.apply(parent("Thing", "invalid", "{customize: {}, sync: {children: [{apiVersion: v1, kind: Secret, metadata: {name: b}, data: {k: [hunter2]}}]}}"))
	r.warned("invalid", "SyncFailed", "withheld")
	for _, c := range r.callsTo("/sync") {
		cluster.Must(t, equal("objects sent", fmt.Sprint(c.Children, c.Related), "map[Secret.v1:[]] map[]"))
	}
	r.leaksNothing()

	for _, name := range []string{"far", "names", "invalid"} {
		r.delete("Thing " + name)
	}
	r.WriteSpec(r.fill(r.specFor(things, "allowSecrets: true, "+config)))
	r.shown(func(c call) error { return equal("related", c.Related.String(), "map[Secret.v1:[s]]") })
}

func TestHookRetryAfterTokenAndCA(t *testing.T) {
	r := newHookRig(t, func(c call, w http.ResponseWriter, req *http.Request) string {
		if c.Parent.GetGeneration() == 1 {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
			return ""
		}
		return "{status: {token: " + req.Header.Get("Authorization") + "}}"
	})
	cert, err := tls.LoadX509KeyPair(c.Cert.CertFile, c.Cert.KeyFile)
	cluster.Must(t, err)
	r.server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
	r.server.StartTLS()
	token := filepath.Join(t.TempDir(), "token")
	cluster.Must(t, cluster.ReplaceFile(token, []byte("one\n")))
	r.serve(things, "caFile: "+c.Cert.CertFile+", bearerTokenFile: "+token)

	r.apply(parent("Thing", "p", "{size: 1}"))
	r.shown(func(call) error { return nil })
	r.patch("Thing p", "spec: {size: 2}")
	r.await("Thing p", has("Bearer one", "status", "token"))
	if calls := r.callsTo("/sync"); calls[1].At.Sub(calls[0].At) < 2*time.Second {
		t.Errorf("it called again after %s", calls[1].At.Sub(calls[0].At))
	}
	cluster.Must(t, cluster.ReplaceFile(token, []byte("two")))
	r.patch("Thing p", "spec: {size: 3}")
	r.await("Thing p", has("Bearer two", "status", "token"))
}
