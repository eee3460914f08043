package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

const trainerLease = "trainer.kubeflow.org"

// leaseNamespace returns a namespace in which Trainer's Lease is deleted when the test ends.
func leaseNamespace(t *testing.T) string {
	ns := c.Namespace(t)
	t.Cleanup(func() {
		cluster.Must(t, c.Kube.CoordinationV1().Leases(ns).Delete(context.Background(), trainerLease, metav1.DeleteOptions{}))
	})
	return ns
}

func renewAsTrainer(t *testing.T, ns string, seconds int) {
	c.MustApply(t, ns, fmt.Sprintf(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %s},
		spec: {holderIdentity: trainer-0, leaseDurationSeconds: %d, renewTime: %q}}`, trainerLease, seconds, time.Now().UTC().Format(metav1.RFC3339Micro)))
}

func (r *trainerEngine) waitForTrainer(handler, key, ns string) {
	r.Helper()
	cluster.Eventually(r.T, func() error {
		problems := r.engine.Status().Summary().Problems
		if !slices.ContainsFunc(problems, func(p engine.Problem) bool {
			return strings.Contains(p.Headline, handler) && strings.Contains(p.Detail, key) && strings.Contains(p.Detail, "trainer-0 holds the Lease "+ns+"/"+trainerLease)
		}) {
			return fmt.Errorf("the problems are %+v", problems)
		}
		return nil
	})
}

func trainerIn(ns string) func(string) string {
	return withConfig("{trainerNamespace: " + ns + "}\n  - name: mpi\n    config: {trainerNamespace: " + ns + "}")
}

func TestATenantsLeaseStopsNothing(t *testing.T) {
	renewAsTrainer(t, leaseNamespace(t), 3600)
	r := startTrainerEngine(t)
	r.submit("first", onTorch)
	r.jobSet("first")
}

func TestWaitsWhileTrainersLeaseIsLive(t *testing.T) {
	theirs := leaseNamespace(t)
	renewAsTrainer(t, theirs, 3600)
	r := startTrainerEngine(t, trainerIn(theirs))
	r.submit("first", onMPI)
	r.waitForTrainer("trainjob", "/first", theirs)
	r.wantWrites()

	// No event says that a Lease has run out.
	renewAsTrainer(t, theirs, 2)
	r.jobSet("first")
	r.writes()

	// Trainer comes back, and the mpi handler must not repair anything either.
	renewAsTrainer(t, theirs, 3600)
	cluster.Eventually(t, func() error {
		if _, err := r.handler.Handle(t.Context(), engine.Ref{Kind: api.TrainJobKind, Namespace: r.ns, Name: "first"}.Key()); err == nil {
			return errors.New("the renewal has not been seen")
		}
		return nil
	})
	r.remove(api.SecretKind, "first-mpi-ssh-auth")
	r.waitForTrainer("mpi", "/first", theirs)
	r.equal("requests for Leases since the start", r.proxy.Count(cluster.On("list", "leases")), 0)
	r.wantWrites()
	renewAsTrainer(t, theirs, 1)
	r.secret("first-mpi-ssh-auth")
}

func TestDoesNotWaitForItsOwnHoldOnTrainersLease(t *testing.T) {
	ours, theirs := leaseNamespace(t), leaseNamespace(t)
	r := startTrainerEngine(t, trainerIn(theirs))
	restart := func() {
		r.engine.Stop()
		r.engine = testengine.Start(t, r.spec, engine.Options{
			Config: c.Config, Registry: r.registry(), LeaderElection: &engine.LeaderElection{Namespace: ours, Name: trainerLease},
		})
	}
	restart()
	r.submit("first", onTorch)
	r.jobSet("first")

	// It was installed in another namespace than Trainer.
	renewAsTrainer(t, theirs, 3600)
	restart()
	r.waitForTrainer("trainjob", "", theirs)
}

func TestRunsWithoutThePermissionToSeeTrainersLease(t *testing.T) {
	r := newTrainerEngine(t)
	r.engine.Stop()
	r.proxy.Inject(cluster.Fault{Match: cluster.On("", "leases"), Status: http.StatusForbidden})
	r.start()
	r.submit("first", onTorch)
	r.jobSet("first")
	r.engine.WaitIdle()
	r.equal("the problems", r.engine.Status().Summary().Problems, "[]")
}
