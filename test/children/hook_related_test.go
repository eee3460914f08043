package children_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	globals       = "kind: Global, fieldSelector: metadata.name=NS"
	relatedSecret = "customizeURL: 'HOOK/customize', allowSecrets: true, related: [{apiVersion: v1, kind: Secret}"
)

func secretsWhere(fields string) string {
	return "{sync: {}, customize: {relatedResources: [{apiVersion: v1, resource: secrets, " + fields + "}]}}"
}

func (r *hookRig) sentRelated(want string) {
	r.t.Helper()
	r.shown(func(c call) error { return equal("related", c.Related.String(), r.fill(want)) })
}

func TestHookHonoursANamespaceSelector(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(globals, relatedSecret+"]")
	for _, ns := range []string{"NS-a, labels: {share: NS}", "NS-b", "NS-never"} {
		r.apply(namespace(ns))
		name, _, _ := strings.Cut(ns, ",")
		r.apply(strings.Replace(secret, "name: s", "name: s, namespace: "+name, 1))
	}
	r.apply(parent("Global", "NS", secretsWhere("namespaceSelector: {matchLabels: {share: NS}}")))
	r.sentRelated("map[Secret.v1:[NS-a/s]]")
	r.wantCalls("/sync", 2)

	// Neither a Namespace that still matches nor a Secret outside the selector concerns the parent.
	r.patch("Namespace NS-a", "metadata: {labels: {other: label}}")
	r.patch("Secret NS-b/s", "stringData: {k: v}")
	r.wantCalls("/sync", 2)

	r.patch("Namespace NS-b", "metadata: {labels: {share: NS}}")
	r.sentRelated("map[Secret.v1:[NS-a/s NS-b/s]]")
	r.apply(strings.Replace(secret, "name: s", "name: t, namespace: NS-b", 1))
	r.sentRelated("map[Secret.v1:[NS-a/s NS-b/s NS-b/t]]")
	r.patch("Namespace NS-a", "metadata: {labels: {share: null}}")
	r.sentRelated("map[Secret.v1:[NS-b/s NS-b/t]]")
	r.patch("Namespace NS-b", "metadata: {labels: {share: null}}")
	r.sentRelated("map[Secret.v1:[]]")

	for _, req := range r.proxy.Requests(func(req cluster.Request) bool { return req.Resource == "secrets" }) {
		if req.Namespace != r.fill("NS-a") && req.Namespace != r.fill("NS-b") {
			t.Errorf("Secrets were read outside the selector: %s", req)
		}
	}
	r.delete("Global NS")
	r.onDemand()
}

func TestHookNamespaceSelectorOfANamespacedParent(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, relatedSecret+", {apiVersion: v1, kind: Namespace}]")
	r.apply(secret)
	r.apply(namespace("NS-other"))
	r.apply(strings.Replace(secret, "name: s", "name: far, namespace: NS-other", 1))
	r.apply(parent("Thing", "p", secretsWhere("namespaceSelector: {matchLabels: {share: NS}}")))
	r.sentRelated("map[Secret.v1:[]]")
	r.patch("Namespace NS", "metadata: {labels: {share: NS}}")
	r.sentRelated("map[Secret.v1:[s]]")
	r.patch("Namespace NS", "metadata: {labels: {share: null}}")
	r.sentRelated("map[Secret.v1:[]]")

	r.patch("Namespace NS-other", "metadata: {labels: {share: NS}}")
	r.warned("p", "ReplyRefused", r.fill(`namespace "NS-other", which is neither`))
	cluster.Must(t, equal("requests in the other namespace", r.proxy.Count(func(req cluster.Request) bool {
		return req.Resource == "secrets" && req.Namespace != r.ns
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
			r := newHookRig(t, fromSpec)
			r.apply(namespace("NS-other, labels: {share: NS}"))
			for _, ns := range []string{"NS", "NS-other"} {
				r.apply(strings.Replace(secret, "name: s", "name: s, labels: {test: NS}, namespace: "+ns, 1))
			}
			r.serve(things, relatedSecret+", {apiVersion: v1, kind: Namespace}], "+c.config)
			r.apply(parent("Thing", "p", secretsWhere("labelSelector: {matchLabels: {test: NS}}, "+c.rule)))
			if c.refusal != "" {
				r.warned("p", "ReplyRefused", c.refusal)
				cluster.Must(t, equal("calls to the sync hook", len(r.callsTo("/sync")), 0))
				return
			}
			r.sentRelated("map[Secret.v1:" + c.want + "]")
			r.wantCalls("/sync", 2)
			r.delete("Secret NS-other/s")
			r.delete("Secret s")
			r.sentRelated("map[Secret.v1:[]]")
		})
	}
}

func TestHookSendsNothingForARuleThatItCannotNarrow(t *testing.T) {
	r := newHookRig(t, fromSpec)
	r.serve(things, relatedSecret+"]")
	r.apply(secret)
	clusterScoped := func(fields string) string { return strings.Replace(secretsWhere(fields), "secrets", "nodes", 1) }
	for name, c := range map[string]struct{ spec, reason, part string }{
		"unknown":   {secretsWhere("fieldSelector: type=a"), "ReplyRefused", `unknown field "fieldSelector"`},
		"flat":      {secretsWhere("labelSelector: {app: web}"), "ReplyRefused", `unknown field "labelSelector.app"`},
		"selector":  {clusterScoped("namespaceSelector: {matchLabels: {a: b}}"), "ReplyRefused", "Node is cluster-scoped"},
		"namespace": {clusterScoped("namespace: NS"), "ReplyRefused", "Node is cluster-scoped"},
		"forbidden": {secretsWhere("namespaceSelector: {matchLabels: {a: b}}"), "SyncFailed", "listing Namespaces for a namespaceSelector"},
	} {
		r.apply(parent("Thing", name, c.spec))
		r.warned(name, c.reason, c.part)
	}
	cluster.Must(t, equal("calls to the sync hook", fmt.Sprint(r.callsTo("/sync")), "[]"))
}
