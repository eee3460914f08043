package reconcile_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

// test/interop/differential compares these objects with Trainer's, and test/gang gives them to the scheduler.

func withWorkloads(t *testing.T) func(string) string {
	text, err := os.ReadFile(cluster.Path("deploy", "overlays", "trainer-workloads", "spec.yaml"))
	cluster.Must(t, err)
	_, added, _ := strings.Cut(string(text), "  - name: workloads\n")
	return func(spec string) string {
		_, rest, _ := strings.Cut(spec, "    namespaces: ")
		namespaces, _, _ := strings.Cut(rest, "\n")
		return spec + "  - name: workloads\n" + strings.ReplaceAll(added, "    optional: true\n", "    optional: true\n    namespaces: "+namespaces+"\n")
	}
}

func (r *trainerEngine) waitWorkloads(want int) {
	r.Helper()
	cluster.Eventually(r.T, func() error {
		workloads, err := r.client(api.WorkloadKind).List(r.Context(), metav1.ListOptions{})
		cluster.Must(r.T, err)
		groups, err := r.client(api.WorkloadGroupKind).List(r.Context(), metav1.ListOptions{})
		cluster.Must(r.T, err)
		if len(workloads.Items) != want || len(groups.Items) != want {
			return fmt.Errorf("%d Workloads and %d PodGroups, want %d of each", len(workloads.Items), len(groups.Items), want)
		}
		return nil
	})
}

func TestWorkloadAwareScheduling(t *testing.T) {
	cluster.UseWorkloads(t, &c, cluster.Trainer...)
	t.Run("a Workload exists while its job runs", testWorkloadLifecycle)
	t.Run("with the gate off a gang is left running, but not resumed", testWorkloadGateOff)
}

func testWorkloadLifecycle(t *testing.T) {
	r := newTrainerEngine(t, withWorkloads(t))
	c.MustApply(t, r.ns, runtimeYAML("mlPolicy: {}, scheduling: {}"))
	r.submit("j", onOwn+", trainer: {numNodes: 3}")
	name := r.jobSet("j").Spec.Job("node").Pod().Spec.SchedulingGroup.PodGroupName
	r.wantWrites("apply jobsets", "apply podgroups", "apply workloads", "create configmaps")
	group := await[api.WorkloadGroup](r, api.WorkloadGroupKind, name)
	r.equal("the gang", group.Spec.Policy.Gang.MinCount, 3)

	r.remove(api.WorkloadGroupKind, name)
	await(r, api.WorkloadGroupKind, name, func(g *api.WorkloadGroup) bool { return g.UID != group.UID })
	r.writes()
	r.engine.Stop()
	r.start()
	r.wantWrites()

	// Kubernetes keeps a PodGroup until its Pods are gone, which can be after the job has been resumed.
	r.patch(api.WorkloadGroupKind, name, "{metadata: {finalizers: [example.com/pods]}}")
	r.edit("j", "suspend: true")
	await(r, api.WorkloadGroupKind, name, func(g *api.WorkloadGroup) bool { return g.DeletionTimestamp != nil })
	cluster.Eventually(t, r.absent(api.WorkloadKind, group.Spec.WorkloadRef.WorkloadName))
	r.edit("j", "suspend: false")
	r.jobSet("j", suspended(false))
	r.patch(api.WorkloadGroupKind, name, "{metadata: {finalizers: null}}")
	await(r, api.WorkloadGroupKind, name, func(g *api.WorkloadGroup) bool { return g.DeletionTimestamp == nil })
	r.waitWorkloads(1)

	r.report("j", 0, "Completed")
	r.waitWorkloads(0)
}

func testWorkloadGateOff(t *testing.T) {
	r := newTrainerEngine(t, withWorkloads(t))
	c.MustApply(t, r.ns, runtimeYAML("scheduling: {}"))
	r.submit("running", onOwn)
	r.submit("queued", onOwn+", suspend: true")
	r.jobSet("running")
	r.conditions("queued", "Suspended=True/Suspended")
	r.writes()
	r.engine.Stop()
	r.spec = strings.Replace(r.spec, "Scheduling: true", "Scheduling: false", 1)
	r.start()
	r.wantWrites()
	r.edit("queued", "suspend: false")
	r.conditions("queued", "Suspended=True/Suspended", "Stalled=True/InvalidTrainJob")
	r.jobSet("queued", suspended(true))
}

func TestTheWorkloadGateNeedsItsWatches(t *testing.T) {
	text, err := os.ReadFile(cluster.Path("examples", "trainer", "spec.yaml"))
	cluster.Must(t, err)
	spec, err := watchconfig.Parse([]byte(withConfig("{featureGates: {TrainJobWorkloadAwareScheduling: true}}")(string(text))))
	cluster.Must(t, err)
	if _, err := new(trainerEngine).registry().Permissions(spec, engine.WebhookOptions{}); !strings.Contains(fmt.Sprint(err), "needs a watch of PodGroup in scheduling.k8s.io/v1beta1") {
		t.Errorf("got %v", err)
	}
}
