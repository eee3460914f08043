//go:build node

package node

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

const smallLimit = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: watchwright, namespace: kubeflow-system}
spec: {template: {spec: {containers: [{name: watchwright, resources: {limits: {memory: 128Mi}}}]}}}
`

// addUnrelated creates 512 Secrets and 512 ConfigMaps of 1 MiB each. An eighth is in annotations, so that keeping only
// their metadata would not fit the limit either.
func addUnrelated(t *testing.T, namespace string) {
	annotations := map[string]string{"example.com/note": strings.Repeat("n", 128<<10)}
	data := map[string]string{"data": strings.Repeat("d", 896<<10)}
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(4)
	for i := range 512 {
		meta := metav1.ObjectMeta{Name: fmt.Sprint("unrelated-", i), Annotations: annotations}
		group.Go(func() error {
			_, secretErr := n.Kube.CoreV1().Secrets(namespace).Create(ctx, &corev1.Secret{ObjectMeta: meta, StringData: data}, metav1.CreateOptions{})
			_, configMapErr := n.Kube.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, Data: data}, metav1.CreateOptions{})
			return errors.Join(secretErr, configMapErr)
		})
	}
	cluster.Must(t, group.Wait())
}

func TestSmallPodBesideAGigabyte(t *testing.T) {
	unrelated := n.Cluster.Namespace(t)
	// This waits until it is all gone, or later tests would scan it too.
	t.Cleanup(func() { n.Kubectl(t, "delete", "namespace", unrelated) })
	addUnrelated(t, unrelated)
	deployTrainer(t, "overlays/trainer", smallLimit)
	pods := n.Pods(t, trainerNamespace, controllerPods)

	plain := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "plain"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "plain", Image: Busybox.Name}}}}
	_, err := n.Kube.CoreV1().Pods(trainerNamespace).Create(t.Context(), plain, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), `PodSecurity "restricted`) {
		t.Errorf("a Pod with no security context: %v, want the restricted level's refusal", err)
	}

	// The backfill reads every unrelated object's metadata, which is when the leader needs the most memory.
	n.Eventually(t, func() error {
		// On a busy machine the Lease can change hands meanwhile.
		m, err := n.Metrics(t.Context(), leader(t))
		for _, watch := range []string{"secrets", "configmaps"} {
			if err == nil && m.Sum("watchwright_backfill_complete", "watch", watch) != 1 {
				err = fmt.Errorf("the backfill of %s is not complete", watch)
			}
		}
		return err
	})
	jobs := n.Namespace(t)
	n.MustApply(t, jobs, suspendedJob("beside"))
	waitReconciled(t, jobs, "beside")

	checkNeverRestarted(t, pods)
	for _, pod := range pods {
		m, err := n.Metrics(t.Context(), pod)
		cluster.Must(t, err)
		// The program read this from its cgroup, so the limit is in force.
		if limit := m.Sum("go_gc_gomemlimit_bytes"); int(limit)>>20 != 128*9/10 {
			t.Errorf("%s has a GOMEMLIMIT of %v, want 90%% of 128 MiB", pod.Name, limit)
		}
		t.Logf("%s has scanned %v objects, and has %.0f MiB resident", pod.Name,
			m.Sum("watchwright_backfill_objects_total", "result", "scanned"), m.Sum("process_resident_memory_bytes")/(1<<20))
	}
}
