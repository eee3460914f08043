package hook_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

const (
	globals       = "kind: Global, fieldSelector: metadata.name=NS"
	relatedSecret = "customizeURL: 'HOOK/customize', allowSecrets: true, related: [{apiVersion: v1, kind: Secret}"
)

func secretsWhere(fields string) string {
	return "{sync: {}, customize: {relatedResources: [{apiVersion: v1, resource: secrets, " + fields + "}]}}"
}

func sentRelated(r *HookScenario, want string) {
	r.T.Helper()
	r.Shown(func(c Call) error { return Equal("related", c.Related.String(), r.Fill(want)) })
}

func TestHookHonoursANamespaceSelector(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(globals, relatedSecret+"]")
	for _, ns := range []string{"NS-a, labels: {share: NS}", "NS-b", "NS-never"} {
		r.Apply(Namespace(ns))
		name, _, _ := strings.Cut(ns, ",")
		r.Apply(strings.Replace(Secret, "name: s", "name: s, namespace: "+name, 1))
	}
	r.Apply(Parent("Global", "NS", secretsWhere("namespaceSelector: {matchLabels: {share: NS}}")))
	sentRelated(r, "map[Secret.v1:[NS-a/s]]")
	r.WantCalls("/sync", 2)

	// Neither a Namespace that still matches nor a Secret outside the selector concerns the parent.
	r.Patch("Namespace NS-a", "metadata: {labels: {other: label}}")
	r.Patch("Secret NS-b/s", "stringData: {k: v}")
	r.WantCalls("/sync", 2)

	r.Patch("Namespace NS-b", "metadata: {labels: {share: NS}}")
	sentRelated(r, "map[Secret.v1:[NS-a/s NS-b/s]]")
	r.Apply(strings.Replace(Secret, "name: s", "name: t, namespace: NS-b", 1))
	sentRelated(r, "map[Secret.v1:[NS-a/s NS-b/s NS-b/t]]")
	r.Patch("Namespace NS-a", "metadata: {labels: {share: null}}")
	sentRelated(r, "map[Secret.v1:[NS-b/s NS-b/t]]")
	r.Patch("Namespace NS-b", "metadata: {labels: {share: null}}")
	sentRelated(r, "map[Secret.v1:[]]")

	for _, req := range r.Proxy.Requests(func(req cluster.Request) bool { return req.Resource == "secrets" }) {
		if req.Namespace != r.Fill("NS-a") && req.Namespace != r.Fill("NS-b") {
			t.Errorf("Secrets were read outside the selector: %s", req)
		}
	}
	r.Delete("Global NS")
	r.OnDemand()
}

func TestHookNamespaceSelectorOfANamespacedParent(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, relatedSecret+", {apiVersion: v1, kind: Namespace}]")
	r.Apply(Secret)
	r.Apply(Namespace("NS-other"))
	r.Apply(strings.Replace(Secret, "name: s", "name: far, namespace: NS-other", 1))
	r.Apply(Parent("Thing", "p", secretsWhere("namespaceSelector: {matchLabels: {share: NS}}")))
	sentRelated(r, "map[Secret.v1:[]]")
	r.Patch("Namespace NS", "metadata: {labels: {share: NS}}")
	sentRelated(r, "map[Secret.v1:[s]]")
	r.Patch("Namespace NS", "metadata: {labels: {share: null}}")
	sentRelated(r, "map[Secret.v1:[]]")

	r.Patch("Namespace NS-other", "metadata: {labels: {share: NS}}")
	r.Warned("p", "ReplyRefused", r.Fill(`namespace "NS-other", which is neither`))
	cluster.Must(t, Equal("requests in the other namespace", r.Proxy.Count(func(req cluster.Request) bool {
		return req.Resource == "secrets" && req.Namespace != r.NS
	}), 0))
}

func TestHookReadsTheOtherNamespacesThatTheSpecAllows(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, config, rule, want, refusal string }{
		{name: "v1 named", config: "relatedNamespaces: [NS-other]", rule: "namespace: NS-other", want: "[NS-other/s]"},
		{name: "v1 unnamed", config: "relatedNamespaces: ['*']", want: "[s]"},
		{name: "v2 named", config: "version: v2, relatedNamespaces: [NS-other]", rule: "namespace: NS-other", want: "[NS-other/s]"},
		{name: "v2 selected", config: "version: v2, relatedNamespaces: [NS-other]", rule: "namespaceSelector: {matchLabels: {share: NS}}", want: "[NS-other/s]"},
		{name: "v2 unnamed", config: "version: v2, relatedNamespaces: ['*']", want: "[NS-other/s NS/s]"},
		{name: "v2 with v1 rules", config: "version: v2, customizeVersion: v1", want: "[NS/s]"},
		{name: "v2 unnamed refused", config: "version: v2, relatedNamespaces: [NS-other]", refusal: "asks for all of them"},
		{name: "v2 named refused", config: "version: v2", rule: "namespace: NS-other", refusal: "nor in relatedNamespaces"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := NewHookScenario(t, FromSpec)
			r.Apply(Namespace("NS-other, labels: {share: NS}"))
			for _, ns := range []string{"NS", "NS-other"} {
				r.Apply(strings.Replace(Secret, "name: s", "name: s, labels: {test: NS}, namespace: "+ns, 1))
			}
			r.Serve(Things, relatedSecret+", {apiVersion: v1, kind: Namespace}], "+c.config)
			r.Apply(Parent("Thing", "p", secretsWhere("labelSelector: {matchLabels: {test: NS}}, "+c.rule)))
			if c.refusal != "" {
				r.Warned("p", "ReplyRefused", c.refusal)
				cluster.Must(t, Equal("calls to the sync hook", len(r.CallsTo("/sync")), 0))
				return
			}
			sentRelated(r, "map[Secret.v1:"+c.want+"]")
			r.WantCalls("/sync", 2)
			r.Delete("Secret NS-other/s")
			r.Delete("Secret s")
			sentRelated(r, "map[Secret.v1:[]]")
		})
	}
}

func TestHookSendsNothingForARuleThatItCannotNarrow(t *testing.T) {
	r := NewHookScenario(t, FromSpec)
	r.Serve(Things, relatedSecret+"]")
	r.Apply(Secret)
	clusterScoped := func(fields string) string { return strings.Replace(secretsWhere(fields), "secrets", "nodes", 1) }
	for name, c := range map[string]struct{ spec, reason, part string }{
		"unknown":   {secretsWhere("fieldSelector: type=a"), "ReplyRefused", `unknown field "fieldSelector"`},
		"flat":      {secretsWhere("labelSelector: {app: web}"), "ReplyRefused", `unknown field "labelSelector.app"`},
		"selector":  {clusterScoped("namespaceSelector: {matchLabels: {a: b}}"), "ReplyRefused", "Node is cluster-scoped"},
		"namespace": {clusterScoped("namespace: NS"), "ReplyRefused", "Node is cluster-scoped"},
		"forbidden": {secretsWhere("namespaceSelector: {matchLabels: {a: b}}"), "SyncFailed", "listing Namespaces for a namespaceSelector"},
	} {
		r.Apply(Parent("Thing", name, c.spec))
		r.Warned(name, c.reason, c.part)
	}
	cluster.Must(t, Equal("calls to the sync hook", fmt.Sprint(r.CallsTo("/sync")), "[]"))
}
