package children_test

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestHookStepsThroughPhases(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Thing", "Bare"} {
		t.Run(kind, func(t *testing.T) {
			r := newHookRig(t, func(c call, _ http.ResponseWriter, _ *http.Request) string {
				step, _, _ := unstructured.NestedInt64(c.Parent.Object, "status", "step")
				if c.Finalizing {
					return fmt.Sprintf("{status: {step: %d}, finalized: %t}", step-1, step == 0)
				}
				return fmt.Sprintf("{status: {step: %d}}", min(step+1, 3))
			})
			r.serve("kind: "+kind+", namespaces: [NS]", "finalizeURL: 'HOOK/finalize'")
			r.apply(parent(kind, "p", "{}"))
			r.await(kind+" p", has("3", "status", "step"))
			r.wantCalls("/sync", 4)
			r.delete(kind + " p")
			r.gone(kind + " p")
			r.wantCalls("/finalize", 4)
		})
	}
}

func TestHookThatReturnsTheTimeDoesNotSpin(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Thing", "Bare"} {
		t.Run(kind, func(t *testing.T) {
			r := newHookRig(t, func(c call, _ http.ResponseWriter, _ *http.Request) string {
				return fmt.Sprintf("{status: {now: '%s'}}", c.At)
			})
			r.serve("kind: "+kind+", namespaces: [NS]", "")
			r.apply(parent(kind, "p", "{}"))
			cluster.Eventually(t, func() error { return equal("ten calls", len(r.callsTo("/sync")) >= 10, true) })
			if calls := r.callsTo("/sync"); calls[9].At.Sub(calls[8].At) < 1600*time.Millisecond {
				t.Errorf("the tenth call came %s after the ninth", calls[9].At.Sub(calls[8].At))
			}
		})
	}
}

func TestHookThatAnswersAgainServesItsWaitingParents(t *testing.T) {
	const parents = 5
	var up atomic.Bool
	r := newHookRig(t, func(_ call, w http.ResponseWriter, _ *http.Request) string {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return ""
		}
		return "{}"
	})
	r.serve(things, "")
	// Each edit fails at once, and 14 failures bring a parent's backoff to a minute.
	for i := range parents {
		name := fmt.Sprint("p", i)
		for edit := range 14 {
			r.apply(parent("Thing", name, fmt.Sprintf("{edit: %d}", edit)))
			cluster.Eventually(t, func() error {
				for _, c := range r.callsTo("/sync") {
					if c.Parent.GetName() == name && c.spec("edit") == fmt.Sprint(edit) {
						return nil
					}
				}
				return fmt.Errorf("edit %d of %s was not sent", edit, name)
			})
		}
	}
	r.WaitIdle()
	up.Store(true)
	back := time.Now()
	for i := range parents {
		r.await(fmt.Sprint("Thing p", i), upToDate)
	}
	if waited := time.Since(back); waited > 30*time.Second {
		t.Errorf("the parents waited for their backoff: %s", waited)
	}
}

func TestHookVersion2(t *testing.T) {
	t.Parallel()
	for mode, list := range map[string]string{"composite": "children", "decorator": "attachments"} {
		t.Run(mode, func(t *testing.T) {
			r := newHookRig(t, fromSpec)
			r.serve(things, "version: v2, finalizeVersion: v1, mode: "+mode+", "+finalizing)
			r.apply(parent("Thing", "p", "{sync: {"+list+": ["+configMap("a", "1")+"]}, finalize: {finalized: true}}"))
			r.shown(func(c call) error {
				return equal("request", fmt.Sprint(c.Parent != nil, c.Object != nil, c.Children), r.fill("true false map[ConfigMap.v1:[NS/a]]"))
			})
			r.delete("Thing p")
			r.gone("Thing p")
			last := r.callsTo("/finalize")[0]
			sent := map[string]objects{"children": last.Children, "attachments": last.Attachments}[list]
			cluster.Must(t, equal("sent to the v1 finalize hook", sent.String(), "map[ConfigMap.v1:[a]]"))
		})
	}
}

func TestHookIsShownAClientCertificate(t *testing.T) {
	fingerprint := func(der []byte) string { return fmt.Sprintf("sha256-%x", sha256.Sum256(der)) }
	r := newHookRig(t, func(_ call, _ http.ResponseWriter, req *http.Request) string {
		return "{status: {client: " + fingerprint(req.TLS.PeerCertificates[0].Raw) + "}}"
	})
	load := func(files cluster.Certificate) tls.Certificate {
		pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
		cluster.Must(t, err)
		return pair
	}
	r.server.TLS = &tls.Config{Certificates: []tls.Certificate{load(c.Cert)}, ClientAuth: tls.RequireAnyClientCert, MinVersion: tls.VersionTLS12}
	r.server.StartTLS()
	mounted, err := cluster.NewCertificate(t.TempDir())
	cluster.Must(t, err)
	rotated, err := cluster.NewCertificate(t.TempDir())
	cluster.Must(t, err)
	r.serve(things, "caFile: "+c.Cert.CertFile+", certFile: "+mounted.CertFile+", keyFile: "+mounted.KeyFile)
	r.apply(parent("Thing", "p", "{size: 1}"))
	r.await("Thing p", has(fingerprint(load(mounted).Certificate[0]), "status", "client"))

	cluster.Must(t, cluster.ReplaceFile(mounted.CertFile, []byte(readFile(t, rotated.CertFile))))
	r.patch("Thing p", "spec: {size: 2}")
	r.warned("p", "HookFailed", "does not match")
	cluster.Must(t, cluster.ReplaceFile(mounted.KeyFile, []byte(readFile(t, rotated.KeyFile))))
	r.await("Thing p", has(fingerprint(load(rotated).Certificate[0]), "status", "client"))
}

func TestHookParentIsARoleOrABinding(t *testing.T) {
	t.Parallel()
	const (
		rbac  = "apiVersion: rbac.authorization.k8s.io/v1"
		rules = "rules: [{apiGroups: [''], resources: [secrets], verbs: [delete]}]"
	)
	binds := func(kind string) string {
		return "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: " + kind + ", name: NS}, subjects: [{kind: User, name: NS}]"
	}
	binding := func(kind string) string {
		return "{" + rbac + ", kind: RoleBinding, metadata: {name: child, namespace: NS}, " + binds(kind) + "}"
	}
	for kind, test := range map[string]struct{ fields, child string }{
		"ClusterRole":        {rules, binding("ClusterRole")},
		"Role":               {rules, binding("Role")},
		"RoleBinding":        {binds("ClusterRole"), configMap("NS/child", "1")},
		"ClusterRoleBinding": {binds("ClusterRole"), configMap("NS/child", "1")},
	} {
		t.Run(kind, func(t *testing.T) {
			r := newHookRig(t, func(call, http.ResponseWriter, *http.Request) string {
				return "{annotations: {seen: 'yes'}, attachments: [" + test.child + "]}"
			})
			child := "{apiVersion: v1, kind: ConfigMap}"
			if test.fields == rules {
				child = "{" + rbac + ", kind: RoleBinding}"
			}
			spec := r.specFor("kind: "+kind+", labelSelector: test=NS", "mode: decorator, children: ["+child+"]")
			spec = strings.Replace(spec, "apiVersion: children.test/v1", rbac, 1)
			r.run(spec, r.leastRights(spec))
			r.apply("{" + rbac + ", kind: ClusterRole, metadata: {name: NS}, " + rules + "}")
			r.apply("{" + rbac + ", kind: " + kind + ", metadata: {name: NS, labels: {test: NS}}, " + test.fields + "}")
			r.shown(func(c call) error {
				return equal("the child and the annotation are sent: "+r.events(), strings.Contains(c.Attachments.String(), "child") && c.Object.GetAnnotations()["seen"] == "yes", true)
			})
		})
	}
}
