//go:build node

package node

import (
	"context"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/install"
)

// Both charts run today's image: the subject here is the chart.
func TestHelmInstallUpgradeRollbackUninstall(t *testing.T) {
	// The released chart's Pods lack the label in controllerPods.
	const home, chartLabel = "tools", "app.kubernetes.io/name=watchwright"
	sh, ns := install.NewShell(t, n.Cluster), n.Namespace(t)
	helm := func(args string) { t.Helper(); sh.Run(t, "helm "+args+" -n "+home+" --wait --timeout 9m") }
	n.MustApply(t, "", "{apiVersion: v1, kind: Namespace, metadata: {name: "+home+", labels: {pod-security.kubernetes.io/enforce: restricted}}}")
	t.Cleanup(func() {
		sh.Run(t, "helm -n "+home+" uninstall watchwright --ignore-not-found; kubectl delete namespace "+home)
		cluster.Must(t, n.SyncWebhooks(context.Background()))
	})
	n.ReportOnFailure(t, home)
	reconciles := func(name string) {
		t.Helper()
		n.MustApply(t, ns, suspendedJob(name))
		waitReconciled(t, ns, name)
	}
	children := func() string {
		return n.Kubectl(t, "-n", ns, "get", "secrets,configmaps", "-l", "trainer.kubeflow.org/trainjob-name=first", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
	}

	helm("install watchwright released/deploy/chart")
	reconciles("first")
	before := children()

	helm("upgrade watchwright deploy/chart --reuse-values --set webhooks.enabled=true,metrics.secure=true,networkPolicy.enabled=true")
	waitForDenial(t, ns)
	reconciles("upgraded")
	token := sh.Run(t, "kubectl -n "+ns+" create token default")
	for _, pod := range n.Pods(t, home, chartLabel) {
		// A 403 takes both reviews, so the chart's roles allow them.
		if status, body := scrapeTLS(t, pod.Status.PodIP, home, "watchwright-webhook", "watchwright-webhook-cert", token); status != 403 {
			t.Errorf("%s answered a scraper that has no permission with %d: %s", pod.Name, status, body)
		}
	}

	helm("rollback watchwright 1")
	cluster.Must(t, n.SyncWebhooks(t.Context()))
	reconciles("rolled-back")
	for _, pod := range n.Pods(t, home, chartLabel) {
		waitForMetric(t, pod, 1, "watchwright_watch_state", "watch", "trainjobs", "state", "Synced")
	}

	helm("uninstall watchwright")
	n.Kubectl(t, "-n", home, "wait", "--for=delete", "pods", "-l", chartLabel, "--timeout=9m")
	const kinds = "deployments,services,configmaps,serviceaccounts,poddisruptionbudgets,networkpolicies,roles,rolebindings,clusterroles,clusterrolebindings"
	if left := n.Kubectl(t, "-n", home, "get", kinds, "-l", chartLabel, "-o", "name"); left != "" {
		t.Errorf("uninstall left:\n%s", left)
	}
	if after := children(); after != before || len(strings.Fields(before)) != 3 {
		t.Errorf("the versions of the first job's snapshot, hostfile and key went from %s to %s", before, after)
	}
}
