package hook_test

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

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestHookStepsThroughPhases(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Thing", "Bare"} {
		t.Run(kind, func(t *testing.T) {
			r := NewHookScenario(t, func(c Call, _ http.ResponseWriter, _ *http.Request) string {
				step, _, _ := unstructured.NestedInt64(c.Parent.Object, "status", "step")
				if c.Finalizing {
					return fmt.Sprintf("{status: {step: %d}, finalized: %t}", step-1, step == 0)
				}
				return fmt.Sprintf("{status: {step: %d}}", min(step+1, 3))
			})
			r.Serve("kind: "+kind+", namespaces: [NS]", "finalizeURL: 'HOOK/finalize'")
			r.Apply(Parent(kind, "p", "{}"))
			r.Await(kind+" p", Has("3", "status", "step"))
			r.WantCalls("/sync", 4)
			r.Delete(kind + " p")
			r.Gone(kind + " p")
			r.WantCalls("/finalize", 4)
		})
	}
}

func TestHookThatReturnsTheTimeDoesNotSpin(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"Thing", "Bare"} {
		t.Run(kind, func(t *testing.T) {
			r := NewHookScenario(t, func(c Call, _ http.ResponseWriter, _ *http.Request) string {
				return fmt.Sprintf("{status: {now: '%s'}}", c.At)
			})
			r.Serve("kind: "+kind+", namespaces: [NS]", "")
			r.Apply(Parent(kind, "p", "{}"))
			cluster.Eventually(t, func() error { return Equal("ten calls", len(r.CallsTo("/sync")) >= 10, true) })
			if calls := r.CallsTo("/sync"); calls[9].At.Sub(calls[8].At) < 1600*time.Millisecond {
				t.Errorf("the tenth call came %s after the ninth", calls[9].At.Sub(calls[8].At))
			}
		})
	}
}

func TestHookThatAnswersAgainServesItsWaitingParents(t *testing.T) {
	const parents = 5
	var up atomic.Bool
	r := NewHookScenario(t, func(_ Call, w http.ResponseWriter, _ *http.Request) string {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return ""
		}
		return "{}"
	})
	r.Serve(Things, "")
	// Each edit fails at once, and 14 failures bring a parent's backoff to a minute.
	for i := range parents {
		name := fmt.Sprint("p", i)
		for edit := range 14 {
			r.Apply(Parent("Thing", name, fmt.Sprintf("{edit: %d}", edit)))
			cluster.Eventually(t, func() error {
				for _, c := range r.CallsTo("/sync") {
					if c.Parent.GetName() == name && c.Spec("edit") == fmt.Sprint(edit) {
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
		r.Await(fmt.Sprint("Thing p", i), UpToDate)
	}
	if waited := time.Since(back); waited > 30*time.Second {
		t.Errorf("the parents waited for their backoff: %s", waited)
	}
}

func TestHookVersion2(t *testing.T) {
	t.Parallel()
	for mode, list := range map[string]string{"composite": "children", "decorator": "attachments"} {
		t.Run(mode, func(t *testing.T) {
			r := NewHookScenario(t, FromSpec)
			r.Serve(Things, "version: v2, finalizeVersion: v1, mode: "+mode+", "+finalizing)
			r.Apply(Parent("Thing", "p", "{sync: {"+list+": ["+ConfigMap("a", "1")+"]}, finalize: {finalized: true}}"))
			r.Shown(func(c Call) error {
				want := map[string]string{"composite": "true false map[ConfigMap.v1:[NS/a]] map[]", "decorator": "false true map[] map[ConfigMap.v1:[NS/a]]"}[mode]
				return Equal("request", fmt.Sprint(c.Parent != nil, c.Object != nil, c.Children, c.Attachments), r.Fill(want))
			})
			r.Delete("Thing p")
			r.Gone("Thing p")
			last := r.CallsTo("/finalize")[0]
			sent := map[string]Objects{"children": last.Children, "attachments": last.Attachments}[list]
			cluster.Must(t, Equal("sent to the v1 finalize hook", sent.String(), "map[ConfigMap.v1:[a]]"))
		})
	}
}

func TestHookIsShownAClientCertificate(t *testing.T) {
	fingerprint := func(der []byte) string { return fmt.Sprintf("sha256-%x", sha256.Sum256(der)) }
	r := NewHookScenario(t, func(_ Call, _ http.ResponseWriter, req *http.Request) string {
		return "{status: {client: " + fingerprint(req.TLS.PeerCertificates[0].Raw) + "}}"
	})
	load := func(files cluster.Certificate) tls.Certificate {
		pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
		cluster.Must(t, err)
		return pair
	}
	r.Server.TLS = &tls.Config{Certificates: []tls.Certificate{load(r.Cluster.Cert)}, ClientAuth: tls.RequireAnyClientCert, MinVersion: tls.VersionTLS12}
	r.Server.StartTLS()
	mounted, err := cluster.NewCertificate(t.TempDir())
	cluster.Must(t, err)
	rotated, err := cluster.NewCertificate(t.TempDir())
	cluster.Must(t, err)
	r.Serve(Things, "caFile: "+r.Cluster.Cert.CertFile+", certFile: "+mounted.CertFile+", keyFile: "+mounted.KeyFile)
	r.Apply(Parent("Thing", "p", "{size: 1}"))
	r.Await("Thing p", Has(fingerprint(load(mounted).Certificate[0]), "status", "client"))

	cluster.Must(t, cluster.ReplaceFile(mounted.CertFile, []byte(ReadFile(t, rotated.CertFile))))
	r.Patch("Thing p", "spec: {size: 2}")
	r.Warned("p", "HookFailed", "does not match")
	cluster.Must(t, cluster.ReplaceFile(mounted.KeyFile, []byte(ReadFile(t, rotated.KeyFile))))
	r.Await("Thing p", Has(fingerprint(load(rotated).Certificate[0]), "status", "client"))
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
		"RoleBinding":        {binds("ClusterRole"), ConfigMap("NS/child", "1")},
		"ClusterRoleBinding": {binds("ClusterRole"), ConfigMap("NS/child", "1")},
	} {
		t.Run(kind, func(t *testing.T) {
			r := NewHookScenario(t, func(Call, http.ResponseWriter, *http.Request) string {
				return "{annotations: {seen: 'yes'}, attachments: [" + test.child + "]}"
			})
			child := "{apiVersion: v1, kind: ConfigMap}"
			if test.fields == rules {
				child = "{" + rbac + ", kind: RoleBinding}"
			}
			spec := r.SpecFor("kind: "+kind+", labelSelector: test=NS", "mode: decorator, children: ["+child+"]")
			spec = strings.Replace(spec, "apiVersion: children.test/v1", rbac, 1)
			r.Run(spec, r.LeastRights(spec))
			r.Apply("{" + rbac + ", kind: ClusterRole, metadata: {name: NS}, " + rules + "}")
			r.Apply("{" + rbac + ", kind: " + kind + ", metadata: {name: NS, labels: {test: NS}}, " + test.fields + "}")
			r.Shown(func(c Call) error {
				return Equal("the child and the annotation are sent: "+r.Events(), strings.Contains(c.Attachments.String(), "child") && c.Object.GetAnnotations()["seen"] == "yes", true)
			})
		})
	}
}
