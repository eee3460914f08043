//go:build interop

package deploy_test

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/install"
)

// Two releases have one name, and one runs in a namespace that its spec lists. Printed roles are applied before either.
func TestWithHelmChartInstallsBesideOtherRoles(t *testing.T) {
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	spec, err := c.WriteFile("spec-*.yaml", []byte(`{apiVersion: watchwright.dev/v1alpha1, kind: WatchSpec, watches: [
		{name: nodes, apiVersion: v1, kind: Node}, {name: pods, apiVersion: v1, kind: Pod, namespaces: [shop, watchwright-system]}]}`))
	cluster.Must(t, err)
	for _, ns := range []string{"shop", "lab", namespace} {
		c.MustApply(t, "", "{apiVersion: v1, kind: Namespace, metadata: {name: "+ns+"}}")
	}
	install.NewShell(t, c).Run(t, fmt.Sprintf(`
%[1]q rbac --spec %[2]q --leader-elect > rbac.yaml
%[1]q rbac --spec %[2]q --leader-elect -n lab > lab.yaml
kubectl apply --server-side --force-conflicts -f rbac.yaml -f lab.yaml
for ns in shop lab; do helm install watchwright deploy/chart -n $ns --set-file spec=%[2]q,rbac.roles=rbac.yaml; done
kubectl delete -f rbac.yaml -f lab.yaml`, binary, spec))
	for _, home := range []string{"shop", "lab"} {
		wantAccess(t, home, true, "list pods shop", "list pods watchwright-system", "list nodes", "create leases "+home)
		wantAccess(t, home, false, "list pods lab", "create leases watchwright-system")
	}
}

func TestWithHelmChartStatesItsMinimumVersions(t *testing.T) {
	const own = "spec: {watches: []}\nrbac: {create: false}\n"
	webhooks := []string{"--set", "webhooks.enabled=true", "--set-file", "webhooks.configurations=../examples/kueue/webhooks.yaml"}
	for _, test := range []struct {
		version, values string
		args            []string
		want            string
	}{
		{"1.28.9", own, nil, "kubeVersion: >=1.29"},
		{"1.29.0-gke.1", own, nil, "<nil>"},
		{"1.29.9", own, webhooks, "webhooks need Kubernetes 1.30"},
		{"1.30.0-eks-1", own, webhooks, "<nil>"},
		{"1.31.9", "", nil, "need Kubernetes 1.32"},
		{"1.31.9", own + "trainer: {mode: alone}", nil, "need Kubernetes 1.32"},
		{"1.32.0-gke.1", "", nil, "<nil>"},
	} {
		if _, err := helm(t, "watchwright", namespace, test.values, append(test.args, "--kube-version", test.version)...); !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%s with %q: got %v, want %s", test.version, test.values, err, test.want)
		}
	}
}

func TestWithHelmChartSetsPortsAndTheHostNetwork(t *testing.T) {
	const values = `
hostNetwork: true
networkPolicy: {enabled: true}
podSecurityContext: {runAsUser: 1000}
ports: {webhook: 10260, metrics: 10261, secureMetrics: 10262, health: 10263, debug: 10264}`
	for _, args := range [][]string{{"--set", "webhooks.enabled=true"}, {"--values", "chart/values-trainer.yaml", "--set", "trainer.mode=alone"}} {
		got, err := helm(t, "watchwright", "default", values, args...)
		cluster.Must(t, err)
		workload := fmt.Sprint(got["Deployment default/watchwright"], got["NetworkPolicy default/watchwright"])
		for _, port := range []string{"9443", "8080", "8443", "8081", "8082"} {
			if strings.Contains(workload, port) {
				t.Errorf("%s: port %s is still used: %s", args, port, workload)
			}
		}
		var deployment appsv1.Deployment
		cluster.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(got["Deployment default/watchwright"].Object, &deployment))
		pod := deployment.Spec.Template.Spec
		for _, port := range pod.Containers[0].Ports {
			if flags := fmt.Sprint(pod.Containers[0].Args); port.Name != "status-server" && !strings.Contains(flags, fmt.Sprint(":", port.ContainerPort)) {
				t.Errorf("%s: nothing listens on port %s: %s", args, port.Name, flags)
			}
		}
		if !pod.HostNetwork || pod.DNSPolicy != "ClusterFirstWithHostNet" || deployment.Spec.Strategy.RollingUpdate.MaxSurge.IntValue() != 0 ||
			*pod.SecurityContext.RunAsUser != 1000 || !*pod.SecurityContext.RunAsNonRoot {
			t.Errorf("%s: %s", args, workload)
		}
		cluster.Must(t, c.ApplyObjects(t.Context(), "", got["Deployment default/watchwright"]))
	}
	for _, wrong := range []string{"{webhook: https}", "{webhook: 70000}", "{webhook: 8081}"} {
		if _, err := helm(t, "watchwright", "default", "ports: "+wrong); !strings.Contains(fmt.Sprint(err), "ports.webhook must be") {
			t.Errorf("%s: %v", wrong, err)
		}
	}
}
