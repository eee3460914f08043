//go:build node

package node

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

// Run runs a program, such as kubectl, helm or a shell, in the repository's root, and returns its standard output.
// It also works in a test's cleanup, and gives up after [Patience].
func (n *Node) Run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.WaitDelay = cluster.Path(), time.Second
	return output(cmd)
}

// MustRun is Run for a command that must succeed.
func (n *Node) MustRun(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := n.Run(program, args...)
	cluster.Must(t, err)
	return out
}

// Kubectl is MustRun for kubectl.
func (n *Node) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return n.MustRun(t, "kubectl", args...)
}

// Eventually calls check once a second until it returns nil. After [Patience] it fails the test with the last error.
func (n *Node) Eventually(t testing.TB, check func() error) {
	t.Helper()
	cluster.Must(t, n.whileUp(t.Context(), func() error {
		err := check()
		if err != nil {
			time.Sleep(time.Second)
		}
		return err
	}))
}

// Namespace makes a namespace for the test's workloads, which are deleted when it ends. If the test fails, it
// first reports their state.
func (n *Node) Namespace(t testing.TB) string {
	t.Helper()
	ns := n.Cluster.Namespace(t)
	t.Cleanup(func() {
		n.Kubectl(t, "-n", ns, "delete", "trainjobs", "--all", "--wait=false")
		n.Kubectl(t, "delete", "namespace", ns, "--wait=false")
	})
	n.ReportOnFailure(t, ns)
	// The API server refuses Pods until this exists.
	n.Eventually(t, func() error {
		_, err := n.Kube.CoreV1().ServiceAccounts(ns).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	return ns
}

// Deploy applies a kustomization of deploy/, such as "overlays/trainer", and returns when the Deployment
// "watchwright" in the namespace is ready. The namespace is made if need be, and enforces the restricted Pod
// Security level. Each patch is a strategic merge patch. When the test ends, all that it applied is deleted.
func (n *Node) Deploy(t testing.TB, kustomization, namespace string, patches ...string) {
	t.Helper()
	dir := t.TempDir()
	base, err := filepath.Rel(dir, cluster.Path("deploy", kustomization))
	cluster.Must(t, err)
	text := fmt.Sprintf("resources: [%q]\npatches:\n", base)
	for _, patch := range patches {
		text += fmt.Sprintf("  - patch: %q\n", patch)
	}
	cluster.Must(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(text), 0o600))

	n.MustApply(t, "", fmt.Sprintf(`
apiVersion: v1
kind: Namespace
metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}`, namespace))
	t.Cleanup(func() {
		n.Kubectl(t, "delete", "--ignore-not-found", "--wait=false", "-k", dir)
		n.Kubectl(t, "delete", "--ignore-not-found", "namespace", namespace)
		cluster.Must(t, n.SyncWebhooks(context.Background()))
	})
	n.ReportOnFailure(t, namespace)
	n.Kubectl(t, "apply", "-k", dir)
	n.Kubectl(t, "-n", namespace, "rollout", "status", "deployment/watchwright")
}

// Pods returns the Pods that a label selector matches, but for those that are being deleted.
func (n *Node) Pods(t testing.TB, namespace, selector string) []corev1.Pod {
	t.Helper()
	list, err := n.Kube.CoreV1().Pods(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: selector})
	cluster.Must(t, err)
	return slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil })
}

// Log returns what a Pod's only container has written.
func (n *Node) Log(t testing.TB, pod corev1.Pod) string {
	t.Helper()
	text, err := n.Kube.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{}).DoRaw(t.Context())
	cluster.Must(t, err)
	return string(text)
}

// Metrics scrapes one of Watchwright's Pods over plain HTTP.
func (n *Node) Metrics(ctx context.Context, pod corev1.Pod) (cluster.Metrics, error) {
	return (&cluster.Watchwright{MetricsAddress: pod.Status.PodIP + ":8080"}).Metrics(ctx)
}

// ReportOnFailure logs a namespace's Pods, Events and container logs when the test ends, if it has failed.
func (n *Node) ReportOnFailure(t testing.TB, namespace string) {
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		show := func(args ...string) {
			out, err := n.Run("kubectl", append([]string{"-n", namespace}, args...)...)
			if err != nil {
				out = err.Error()
			}
			t.Logf("kubectl -n %s %s:\n%s", namespace, strings.Join(args, " "), cluster.Tail(out, 50))
		}
		show("get", "trainjobs,jobsets,pods", "-o", "wide")
		show("events")
		pods, _ := n.Run("kubectl", "-n", namespace, "get", "pods", "-o", "name")
		for pod := range strings.FieldsSeq(pods) {
			show("logs", "--all-containers", pod)
		}
	})
}
