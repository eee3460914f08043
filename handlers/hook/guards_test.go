package hook_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestHookBadRepliesChangeNothing(t *testing.T) {
	// Each would create a child, prune another and write a status, were it not for its flaw.
	with := func(flaw string) string {
		return "{status: {a: 1}, children: [" + ConfigMap("new", "1") + ", " + flaw + "]}"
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
		"many-owners": {reply: with(ConfigMap("b, ownerReferences: ["+strings.Repeat("null, ", 10_001)+"]", "1")),
			reason: "ReplyRefused", part: "more than 10000 labels"},
		"late":       {serve: func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }, reason: "HookFailed", part: "within 3s"},
		"redirected": {serve: http.RedirectHandler("/elsewhere", http.StatusTemporaryRedirect).ServeHTTP, reason: "HookFailed", part: "redirects are not followed"},
		"crashed": {serve: func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "hunter2", http.StatusInternalServerError) },
			reason: "HookFailed", part: "answered 500"},
		"too-many":    {serve: raw(`{"children": [` + strings.Join(many, ",") + `]}`), reason: "ReplyRefused", part: "the limit is 204800"},
		"no-list":     {reply: "{status: {a: 1}}", reason: "ReplyRefused", part: "no list of children"},
		"null-list":   {reply: "{children: null, finalized: true}", reason: "ReplyRefused", part: "no list of children"},
		"undeclared":  {reply: with(Secret), reason: "ReplyRefused", part: "Secret is not a declared kind"},
		"elsewhere":   {reply: with(ConfigMap("default/a", "1")), reason: "ReplyRefused", part: `namespace "default"`},
		"twice":       {reply: with(ConfigMap("NS/new", "2")), reason: "ReplyRefused", part: "listed twice"},
		"null-child":  {reply: with("null"), reason: "ReplyRefused", part: "needs an apiVersion"},
		"nameless":    {reply: with("{apiVersion: v1, kind: ConfigMap}"), reason: "ReplyRefused", part: "needs a metadata.name"},
		"path-name":   {reply: with(ConfigMap("'..'", "1")), reason: "ReplyRefused", part: "metadata.name"},
		"bad-label":   {reply: with(ConfigMap("b, labels: {a: 'b c'}", "1")), reason: "ReplyRefused", part: "metadata.labels"},
		"typed-label": {reply: with(ConfigMap("b, labels: {a: 1}", "1")), reason: "ReplyRefused", part: "metadata is malformed"},
	}
	r := NewHookScenario(t, func(c Call, w http.ResponseWriter, req *http.Request) string {
		name := c.Parent.GetName()
		if c.Parent.GetGeneration() == 1 {
			return "{children: [" + ConfigMap(name, "1") + "]}"
		}
		if cases[name].serve != nil {
			cases[name].serve(w, req)
		}
		return cases[name].reply
	})
	r.Serve(Things, "timeout: 3s, "+ConfigMaps)
	for name := range cases {
		r.Apply(Parent("Thing", name, "{size: 1}"))
	}
	for name := range cases {
		r.Await("Thing "+name, UpToDate)
	}
	r.Settle()
	r.Proxy.Reset()
	for name := range cases {
		r.Patch("Thing "+name, "spec: {size: 2}")
	}
	for name, c := range cases {
		r.Warned(name, c.reason, c.part)
	}
	r.WantWrites()
	cluster.Must(t, Equal("calls that followed the redirect", len(r.CallsTo("/elsewhere")), 0))
	leaksNothing(r)
}

func leaksNothing(r *HookScenario) {
	r.T.Helper()
	if text := r.Events() + r.Log(); strings.Contains(text, "hunter2") {
		r.T.Errorf("a Secret's value is in the Events or the log:\n%s", text)
	}
}

func TestHookSecrets(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	const config = "customizeURL: 'HOOK/customize', children: [{apiVersion: v1, kind: Secret}]"
	r.Serve(Things, config)
	r.Apply(Secret)
	r.Apply(Parent("Thing", "asks", "{sync: {children: []}, customize: {relatedResources: [{apiVersion: v1, resource: secrets}]}}"))
	r.Warned("asks", "ReplyRefused", "allowSecrets")
	r.Apply(Parent("Thing", "far", "{customize: {relatedResources: [{apiVersion: v1, resource: configmaps, namespace: default}]}}"))
	r.Warned("far", "ReplyRefused", `namespace "default"`)
	cluster.Must(t, Equal("calls to the sync hook", len(r.CallsTo("/sync")), 0))

	// Naming a Secret that is not the parent's does not get it sent either.
	r.Apply(Parent("Thing", "names", "{customize: {}, sync: {children: ["+Secret+"]}}"))
	r.Warned("names", "SyncFailed", "not made for this parent")
	r.Apply(Parent("Thing", "invalid", "{customize: {}, sync: {children: [{apiVersion: v1, kind: Secret, metadata: {name: b}, data: {k: [hunter2]}}]}}"))
	r.Warned("invalid", "SyncFailed", "withheld")
	for _, c := range r.CallsTo("/sync") {
		cluster.Must(t, Equal("objects sent", fmt.Sprint(c.Children, c.Related), "map[Secret.v1:[]] map[]"))
	}
	leaksNothing(r)

	for _, name := range []string{"far", "names", "invalid"} {
		r.Delete("Thing " + name)
	}
	r.WriteSpec(r.Fill(r.SpecFor(Things, "allowSecrets: true, "+config)))
	r.Shown(func(c Call) error { return Equal("related", c.Related.String(), "map[Secret.v1:[s]]") })
}

func TestHookRetryAfterTokenAndCA(t *testing.T) {
	r := NewHookScenario(t, func(c Call, w http.ResponseWriter, req *http.Request) string {
		if c.Parent.GetGeneration() == 1 {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
			return ""
		}
		return "{status: {token: " + req.Header.Get("Authorization") + "}}"
	})
	cert, err := tls.LoadX509KeyPair(r.Cluster.Cert.CertFile, r.Cluster.Cert.KeyFile)
	cluster.Must(t, err)
	r.Server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12}
	r.Server.StartTLS()
	token := filepath.Join(t.TempDir(), "token")
	cluster.Must(t, cluster.ReplaceFile(token, []byte("one\n")))
	r.Serve(Things, "caFile: "+r.Cluster.Cert.CertFile+", bearerTokenFile: "+token)

	r.Apply(Parent("Thing", "p", "{size: 1}"))
	r.Shown(func(Call) error { return nil })
	r.Patch("Thing p", "spec: {size: 2}")
	r.Await("Thing p", Has("Bearer one", "status", "token"))
	if calls := r.CallsTo("/sync"); calls[1].At.Sub(calls[0].At) < 2*time.Second {
		t.Errorf("it called again after %s", calls[1].At.Sub(calls[0].At))
	}
	cluster.Must(t, cluster.ReplaceFile(token, []byte("two")))
	r.Patch("Thing p", "spec: {size: 3}")
	r.Await("Thing p", Has("Bearer two", "status", "token"))
}

func TestHookKeepsASecretOutOfTheServersWords(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	spec := r.SpecFor(Things, "allowSecrets: true, children: [{apiVersion: v1, kind: Secret}, {apiVersion: v1, kind: ConfigMap}]")
	admin, wantWithheld := r.QuoteInWarnings()
	r.Run(spec, admin)
	r.Apply(Parent("Thing", "p", Wanting(Secret, ConfigMap("copy", "hunter2"),
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: key}, data: {'hunter2!': a}}")))
	r.Warned("p", "SyncFailed", "data…: FieldValueInvalid")
	r.Alive("Secret s", "ConfigMap copy")
	wantWithheld("hunter2", "aHVudGVyMg==")
	leaksNothing(r)
}
