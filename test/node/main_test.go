//go:build node

package node

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

var n *Node

func TestMain(m *testing.M) { Main(m, &n, "trainer-controller-manager") }

const (
	// trainerNamespace is where deploy/overlays/trainer runs.
	trainerNamespace = "kubeflow-system"
	// controllerPods selects Watchwright's Pods.
	controllerPods = "watchwright.dev/app=watchwright"
)

// waitForCondition waits until a TrainJob has a condition, such as "Complete=True". A job that fails ends the wait.
func waitForCondition(t *testing.T, namespace, name, condition string) {
	t.Helper()
	jobs := n.Client(t, "trainer.kubeflow.org/v1alpha1", "TrainJob", namespace)
	n.Eventually(t, func() error {
		job, err := jobs.Get(t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		conditions := cluster.Conditions(job)
		if strings.Contains(conditions, condition) {
			return nil
		}
		if strings.Contains(conditions, "Failed=True") {
			t.Fatalf("TrainJob %s has failed: %v", name, job.Object["status"])
		}
		return fmt.Errorf("TrainJob %s has the conditions %q, want %s", name, conditions, condition)
	})
}

// suspendedJob returns an MPI TrainJob that gets all its children but starts no Pod.
func suspendedJob(name string) string {
	return fmt.Sprintf(`
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: %s}
spec: {suspend: true, runtimeRef: {name: deepspeed-distributed}, trainer: {numNodes: 3}}`, name)
}

// waitReconciled waits until a suspendedJob has its status, its JobSet, its hostfile and its SSH key.
func waitReconciled(t *testing.T, namespace, name string) {
	t.Helper()
	waitForCondition(t, namespace, name, "Suspended=True")
	n.Eventually(t, func() error {
		_, jobSetErr := n.Client(t, "jobset.x-k8s.io/v1alpha2", "JobSet", namespace).Get(t.Context(), name, metav1.GetOptions{})
		_, hostfileErr := n.Kube.CoreV1().ConfigMaps(namespace).Get(t.Context(), name+"-mpi-hostfile", metav1.GetOptions{})
		_, keyErr := n.Kube.CoreV1().Secrets(namespace).Get(t.Context(), name+"-mpi-ssh-auth", metav1.GetOptions{})
		return errors.Join(jobSetErr, hostfileErr, keyErr)
	})
}

// waitForMetric waits until a Pod has series with these labels, and they add up to want.
func waitForMetric(t *testing.T, pod corev1.Pod, want float64, name string, labels ...string) {
	t.Helper()
	n.Eventually(t, func() error {
		m, err := n.Metrics(t.Context(), pod)
		if err == nil && (len(m.Select(name, labels...)) == 0 || m.Sum(name, labels...) != want) {
			err = fmt.Errorf("%s has %v for %s%v, want %v", pod.Name, m.Select(name, labels...), name, labels, want)
		}
		return err
	})
}

// leader waits until one of the Pods of deploy/overlays/trainer leads, and returns it.
func leader(t *testing.T) (found corev1.Pod) {
	t.Helper()
	n.Eventually(t, func() error {
		for _, found = range n.Pods(t, trainerNamespace, controllerPods) {
			if m, err := n.Metrics(t.Context(), found); err == nil && m.Sum("watchwright_leader") == 1 {
				return nil
			}
		}
		return errors.New("no Pod leads")
	})
	return found
}

// checkNeverRestarted fails the test unless the same Pods still run their first containers.
func checkNeverRestarted(t *testing.T, pods []corev1.Pod) {
	t.Helper()
	for _, before := range pods {
		pod, err := n.Kube.CoreV1().Pods(before.Namespace).Get(t.Context(), before.Name, metav1.GetOptions{})
		cluster.Must(t, err)
		if status := pod.Status.ContainerStatuses[0]; pod.UID != before.UID || status.RestartCount != 0 || status.State.Running == nil {
			t.Errorf("%s has not stayed up: %v", pod.Name, &status)
		}
	}
}

// deployTrainer also waits for admission, because kube-proxy routes to a Pod some time after it is ready.
func deployTrainer(t *testing.T, overlay string, patches ...string) {
	t.Helper()
	n.Deploy(t, overlay, trainerNamespace, patches...)
	waitForDenial(t, n.Namespace(t))
}

// waitForDenial waits until a webhook refuses a job that has no runtime, which shows that admission is served.
func waitForDenial(t *testing.T, namespace string) {
	t.Helper()
	cluster.Must(t, n.SyncWebhooks(t.Context()))
	n.Eventually(t, func() error {
		_, err := n.Apply(t.Context(), namespace, strings.Replace(suspendedJob("bad"), "deepspeed-distributed", "missing", 1))
		if err == nil {
			t.Fatal("a job with no runtime was admitted")
		}
		if strings.Contains(err.Error(), "denied the request") {
			return nil
		}
		return err
	})
}
