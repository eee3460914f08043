//go:build interop

// Package install_test follows the migration page with real helm and kubectl, beside Trainer's real chart and
// manifests. Pods are simulated and no webhook is called: test/node runs the same commands with real Pods.
package install_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/install"
)

const trainer = "kubeflow-trainer-controller-manager"

// world is a control plane for one test, since the page's names are fixed.
type world struct {
	*cluster.Cluster
	*install.Shell
}

func newWorld(t *testing.T) world {
	t.Parallel()
	c, err := cluster.Start(t.Context(), cluster.Options{Install: []cluster.Manifests{cluster.JobSetCRDs}})
	cluster.Must(t, err)
	t.Cleanup(c.Stop)
	_, err = c.StartControllerManager(t.Context(), "deployment", "replicaset", "endpointslice", "garbagecollector")
	cluster.Must(t, err)
	c.MustApply(t, "", "{apiVersion: v1, kind: Node, metadata: {name: node}}")
	w := world{c, install.NewShell(t, c)}
	var kubelet sync.WaitGroup
	t.Cleanup(kubelet.Wait)
	started := 0
	kubelet.Go(func() {
		wait.UntilWithContext(t.Context(), func(ctx context.Context) { w.simulatePods(ctx, &started) }, 100*time.Millisecond)
	})
	return w
}

// simulatePods takes each Pod one step further, as a scheduler and a kubelet would. A step that fails is
// repeated at the next call. Nothing connects to the Pods' addresses.
func (w world) simulatePods(ctx context.Context, started *int) {
	pods := w.Kube.CoreV1().Pods(install.Namespace)
	list, err := pods.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, pod := range list.Items {
		switch {
		case pod.DeletionTimestamp != nil:
			_ = pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
		case pod.Spec.NodeName == "":
			_ = pods.Bind(ctx, &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: "node"}}, metav1.CreateOptions{})
		case pod.Status.PodIP == "":
			*started++
			pod.Status = corev1.PodStatus{
				Phase: corev1.PodRunning, PodIP: fmt.Sprint("192.0.2.", *started), QOSClass: pod.Status.QOSClass,
				Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			}
			_, _ = pods.UpdateStatus(ctx, &pod, metav1.UpdateOptions{})
		}
	}
}

// waitForBackends waits until a Service's port leads to exactly these ready Pods, each given as "deployment:port".
func (w world) waitForBackends(t *testing.T, service, port string, want ...string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		list, err := w.Kube.DiscoveryV1().EndpointSlices(install.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
		cluster.Must(t, err)
		var got []string
		for _, slice := range list.Items {
			i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return *p.Name == port })
			for _, endpoint := range slice.Endpoints {
				if parts := strings.Split(endpoint.TargetRef.Name, "-"); i >= 0 && *endpoint.Conditions.Ready {
					got = append(got, fmt.Sprint(strings.Join(parts[:len(parts)-2], "-"), ":", *slice.Ports[i].Port))
				}
			}
		}
		slices.Sort(got)
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("the Pods behind %s:%s (-want +got):\n%s", service, port, diff)
		}
		return nil
	})
}

// waitForTakeover waits until Watchwright alone serves admission and both kinds of scraper.
func (w world) waitForTakeover(t *testing.T) {
	t.Helper()
	w.waitForBackends(t, trainer, "webhook-server", "watchwright-trainer:9443", "watchwright-trainer:9443")
	w.waitForBackends(t, trainer, "monitoring-port", "watchwright-trainer:8443", "watchwright-trainer:8443")
	w.waitForBackends(t, "watchwright-metrics", "metrics", "watchwright-trainer:8080", "watchwright-trainer:8080")
}

// trainerObjects prints one field of each object that both Trainer's release and deploy/overlays/trainer hold.
func (w world) trainerObjects(t *testing.T, field string) string {
	t.Helper()
	const files = "-f deploy/overlays/trainer/webhooks.yaml -f deploy/overlays/trainer/version.yaml"
	return w.Run(t, "kubectl -n kubeflow-system get "+files+" -o jsonpath='{.items[*]."+field+"}'")
}

func mustFail(t *testing.T, w world, script, want string) {
	t.Helper()
	if _, err := w.Try(script); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want a failure with %q", err, want)
	}
}
