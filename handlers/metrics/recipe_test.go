package metrics_test

import (
	"os/exec"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestRecipeUnderThePrintedRoles(t *testing.T) {
	t.Parallel()
	ctx, ns, recipe := t.Context(), c.Namespace(t), cluster.Path("examples", "recipes", "export-conditions.yaml")
	binary, err := cluster.Binary(ctx)
	cluster.Must(t, err)
	roles, err := exec.CommandContext(ctx, binary, "rbac", "--spec", recipe, "-n", ns).Output()
	cluster.Must(t, err)
	c.MustApply(t, ns, string(roles)+"\n---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: watchwright}}")
	account, err := c.ServiceAccount(ctx, ns, "watchwright")
	cluster.Must(t, err)
	proxy := c.Proxy(t, account.Config)
	w := c.Watchwright(t, cluster.WatchwrightOptions{Spec: recipe, Kubeconfig: proxy.Kubeconfig})
	expect := func(want ...string) {
		t.Helper()
		cluster.Eventually(t, func() error {
			m, err := w.Metrics(ctx)
			if err != nil {
				return err
			}
			return compare(lines(m, ns), want)
		})
	}

	// cert-manager is installed after the process has started.
	cluster.Must(t, c.ApplyFiles(ctx, "", cluster.Path("examples", "recipes", "objects", "certificate-crd.yaml")))
	c.MustApply(t, ns, `
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: new}, spec: {issuerRef: {name: ca}}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: web}
spec: {issuerRef: {name: ca}}
status:
  notAfter: "2030-01-01T00:00:00Z"
  conditions: [{type: Ready, status: "True", reason: Ready}, {type: Issuing, status: "False"}]`)
	expect("certificate_status_condition{name=web,namespace=NS,reason=Ready,type=Ready} 1",
		"certificate_status_condition{name=web,namespace=NS,reason=,type=Issuing} 0",
		"certificate_conditions{status=True,type=Ready} 1", "certificate_conditions{status=False,type=Issuing} 1",
		"certificate_expiry_timestamp_seconds{issuer=ca,name=web,namespace=NS} 1893456000")
	cluster.Must(t, c.Client(t, "cert-manager.io/v1", "Certificate", ns).Delete(ctx, "web", metav1.DeleteOptions{}))
	expect()
	if sent := proxy.Requests(func(r cluster.Request) bool { return r.Verb == "get" || cluster.Writes(r) }); len(sent) > 0 {
		t.Errorf("the recipe sent %v", sent)
	}

	// The roles also cover the Event of a failure.
	c.MustApply(t, ns, `{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: odd}, status: {notAfter: "2030-01-01T00:00:00Z"}}`)
	r := &gaugeEngine{t: t, ns: ns}
	r.expectText(r.warnings, "odd ExpressionFailed: ", "gauges[2].labels.issuer")

	if out, err := exec.CommandContext(ctx, binary, "plan", "--spec", recipe, "--kubeconfig", account.Kubeconfig).CombinedOutput(); err != nil {
		t.Errorf("plan: %v\n%s", err, out)
	}
}
