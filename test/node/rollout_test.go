//go:build node

package node

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestReplacingPodsRefusesNoRequest(t *testing.T) {
	deployTrainer(t, "overlays/trainer")

	t.Run("the leader is deleted", func(t *testing.T) {
		old := leader(t)
		underTraffic(t, func() {
			n.Kubectl(t, "-n", trainerNamespace, "delete", "pod", old.Name)
			n.Kubectl(t, "-n", trainerNamespace, "rollout", "status", "deployment/watchwright")
		})
	})
	t.Run("a rolling update", func(t *testing.T) {
		old := n.Pods(t, trainerNamespace, controllerPods)
		underTraffic(t, func() {
			n.Kubectl(t, "-n", trainerNamespace, "rollout", "restart", "deployment/watchwright")
			n.Kubectl(t, "-n", trainerNamespace, "rollout", "status", "deployment/watchwright")
			// A Pod is most likely to drop a request as it exits.
			n.Eventually(t, func() error {
				list, err := n.Kube.CoreV1().Pods(trainerNamespace).List(t.Context(), metav1.ListOptions{})
				cluster.Must(t, err)
				for _, pod := range old {
					if slices.ContainsFunc(list.Items, func(p corev1.Pod) bool { return p.UID == pod.UID }) {
						return fmt.Errorf("%s has not gone", pod.Name)
					}
				}
				return nil
			})
		})
	})
}

// underTraffic runs disrupt while clients create TrainJobs, and never retry. Each request must be admitted, and
// each job reconciled. Most requests are dry runs, which call the same webhooks.
func underTraffic(t *testing.T, disrupt func()) {
	ns := n.Namespace(t)
	jobs := n.Client(t, "trainer.kubeflow.org/v1alpha1", "TrainJob", ns)
	var requests atomic.Int64
	create := func(name string, dryRun ...string) bool {
		objects, err := cluster.Decode(suspendedJob(name))
		if err == nil {
			_, err = jobs.Create(t.Context(), objects[0], metav1.CreateOptions{DryRun: dryRun})
		}
		if requests.Add(1); err != nil {
			t.Errorf("at %s: %v", time.Now().Format(time.TimeOnly), err)
		}
		return err == nil
	}

	var created []string
	var clients sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer clients.Wait()
	defer stop()
	clients.Go(func() {
		wait.Until(func() {
			if name := fmt.Sprint("job-", len(created)); create(name) {
				created = append(created, name)
			}
		}, 5*time.Second, ctx.Done())
	})
	// More traffic than this leaves the emulated CPU no time to start and stop Pods.
	clients.Go(func() { wait.Until(func() { create("dry", metav1.DryRunAll) }, 250*time.Millisecond, ctx.Done()) })
	disrupt()
	stop()
	clients.Wait()

	t.Logf("%d requests, of which %d made a job", requests.Load(), len(created))
	for _, name := range created {
		waitReconciled(t, ns, name)
	}
	// Without this, the requests could have passed because no webhook was called.
	_, err := n.Apply(t.Context(), ns, strings.Replace(suspendedJob("bad"), "deepspeed-distributed", "missing", 1))
	if err == nil || !strings.Contains(err.Error(), "denied the request") {
		t.Errorf("a job with no runtime: %v, want the webhook's denial", err)
	}
	checkNeverRestarted(t, n.Pods(t, trainerNamespace, controllerPods))
}
