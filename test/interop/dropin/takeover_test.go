//go:build interop

package dropin

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

const nameLabel = "trainer.kubeflow.org/trainjob-name"

// testJob is a TrainJob that lives through a change of controller. Each has two pods in job "node".
type testJob struct {
	name, runtime, trainer string
	// state is running, admitted (running with Kueue's patch), suspended, Complete or Failed.
	state string
}

const (
	torch    = "{name: torch-distributed}"
	stockMPI = "{name: deepspeed-distributed}"
	twoNodes = "{numNodes: 2}"
	fluxRun  = "{numNodes: 2, command: [python, train.py], args: [--fast]}"
	bigger   = "{numNodes: 2, resourcesPerNode: {limits: {memory: 1Gi}}}"
)

func local(runtime string) string { return "{kind: TrainingRuntime, name: " + runtime + "}" }

func (s testJob) finished() bool { return s.state == "Complete" || s.state == "Failed" }

// create brings the job to its state.
func (s testJob) create(j job) {
	c.MustApply(j.t, j.namespace, fmt.Sprintf(`
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: %s}
spec: {runtimeRef: %s, trainer: %s, suspend: %t}
`, s.name, s.runtime, s.trainer, s.state == "suspended" || s.state == "admitted"))
	j.waitJobSetIn("")
	switch s.state {
	case "suspended":
		j.suspend()
		return
	case "admitted":
		j.waitCondition("Suspended", metav1.ConditionTrue)
		j.admit("first")
	case "Failed":
		_, err := c.Kube.BatchV1().Jobs(j.namespace).Patch(j.t.Context(), j.waitPods("node", 2)[0].OwnerReferences[0].Name,
			types.MergePatchType, []byte(`{"spec": {"activeDeadlineSeconds": 1}}`), metav1.PatchOptions{})
		cluster.Must(j.t, err)
		j.waitCondition(s.state, metav1.ConditionTrue)
		return
	}
	for _, pod := range j.waitPods("node", 2) {
		if s.finished() {
			setPhase(j.t, pod, corev1.PodSucceeded)
		} else {
			setPhase(j.t, pod, corev1.PodRunning)
		}
	}
	if s.finished() {
		j.waitCondition(s.state, metav1.ConditionTrue)
	}
}

// jobGroup is the jobs of one namespace.
type jobGroup struct {
	namespace string
	jobs      []testJob
}

func newJobGroup(t *testing.T, jobs ...testJob) jobGroup {
	f := jobGroup{c.Namespace(t), jobs}
	cluster.Must(t, c.ApplyFiles(t.Context(), f.namespace, "testdata/runtimes.yaml"))
	f.each(t, "create", testJob.create)
	return f
}

// each runs a step on all jobs at once, and ends the test if one fails.
func (f jobGroup) each(t *testing.T, step string, do func(testJob, job)) {
	var group sync.WaitGroup
	for _, s := range f.jobs {
		group.Go(func() { t.Run(step+"/"+s.name, func(t *testing.T) { do(s, job{t, f.namespace, s.name}) }) })
	}
	group.Wait()
	if t.Failed() {
		t.FailNow()
	}
}

// objects are all of a namespace's that a controller could disturb, by kind and name.
type objects map[string]unstructured.Unstructured

func (f jobGroup) read(t *testing.T) objects {
	all := objects{}
	for kind, apiVersion := range map[string]string{
		"TrainJob": "trainer.kubeflow.org/v1alpha1", "JobSet": "jobset.x-k8s.io/v1alpha2", "PodGroup": "scheduling.x-k8s.io/v1alpha1",
		"ConfigMap": "v1", "Secret": "v1", "Job": "batch/v1", "Pod": "v1",
	} {
		for _, obj := range list(t, c.Client(t, apiVersion, kind, f.namespace)) {
			obj.SetResourceVersion("")
			obj.SetManagedFields(nil)
			all[kind+" "+obj.GetName()] = obj
		}
	}
	return all
}

// waitUntilStable returns the objects once the leader, JobSet and the Job controller have acted on all changes so far.
// The marker is a newer job, whose Pods' readiness passes through all three.
func (f jobGroup) waitUntilStable(t *testing.T, leading controller) objects {
	marker := submit(t, c.Namespace(t), "marker", "runtimeRef: "+torch)
	setPhase(t, marker.waitPods("node", 1)[0], corev1.PodRunning)
	marker.waitReady()
	cluster.Eventually(t, leading.idle)
	return f.read(t)
}

// labelled returns the objects with the label that Watchwright's watches select by on each child of a TrainJob.
func (o objects) labelled() objects {
	out := objects{}
	for key, obj := range o {
		obj = *obj.DeepCopy()
		if owner := metav1.GetControllerOf(&obj); owner != nil && owner.Kind == "TrainJob" {
			_ = unstructured.SetNestedField(obj.Object, owner.Name, "metadata", "labels", nameLabel)
		}
		out[key] = obj
	}
	return out
}

// kept is what must outlast suspending and resuming: keys, snapshots, hostfiles, scripts, and each JobSet's identity.
func (o objects) kept() map[string]any {
	out := map[string]any{}
	for key, obj := range o {
		if slices.Contains([]string{"Secret", "ConfigMap", "JobSet"}, obj.GetKind()) {
			out[key] = []any{obj.GetUID(), obj.Object["data"]}
		}
	}
	return out
}

// cycle takes a job that has not finished through Kueue's eviction and admission.
func cycle(pool string) func(testJob, job) {
	return func(s testJob, j job) {
		if !s.finished() {
			j.evict()
			j.admit(pool)
		}
	}
}

func leader(t *testing.T) string {
	lease, err := c.Kube.CoordinationV1().Leases(system).Get(t.Context(), leaseName, metav1.GetOptions{})
	if err != nil || lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}

// handOver stops the leader, which the standby has so far left all the work to, and waits for the next.
func handOver(t *testing.T, from, to controller) {
	t.Helper()
	equal(t, "the standby's writes", nil, to.proxy.Requests(acts))
	old := leader(t)
	cluster.Must(t, from.Stop())
	waitNewLeader(t, old)
}

func waitNewLeader(t *testing.T, old string) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if now := leader(t); now == "" || now == old {
			return fmt.Errorf("the Lease is held by %q", now)
		}
		return nil
	})
}

// The test follows docs/trainer-migration.md there and back.
func TestTakeoverAndHandBack(t *testing.T) {
	// Either controller can do everything with these, whichever made them.
	common := []testJob{
		{"running", torch, twoNodes, "running"},
		{"suspended", local("labelled"), twoNodes, "suspended"},
		{"admitted", local("labelled"), twoNodes, "admitted"},
		{"complete", torch, twoNodes, "Complete"},
		{"failed", torch, twoNodes, "Failed"},
		{"mpi", stockMPI, "{numNodes: 3}", "running"},
		{"mpi-suspended", stockMPI, "{numNodes: 3}", "suspended"},
		{"jax", "{name: jax-distributed}", twoNodes, "running"},
	}
	trainer := startTrainer(t)
	trainer.admit()
	theirs := newJobGroup(t, append(slices.Clone(common),
		testJob{"flux", local("flux"), fluxRun, "running"},
		testJob{"flux-suspended", local("flux"), fluxRun, "suspended"},
		testJob{"quirks", local("quirks"), bigger, "running"},
		testJob{"quirks-suspended", local("quirks"), bigger, "suspended"},
		testJob{"quirks-admitted", local("quirks"), bigger, "admitted"},
		testJob{"slots", local("launcher-first"), twoNodes, "running"},
		testJob{"gang", local("gang"), twoNodes, "running"},
	)...)

	watchwright := startWatchwright(t)
	late := newJobGroup(t, common[0]) // Watchwright admits it, and Trainer runs it.
	before, lateBefore := theirs.waitUntilStable(t, trainer), late.read(t)
	handOver(t, trainer, watchwright)
	cluster.Eventually(t, func() error { return differ("after the takeover", before.labelled(), theirs.read(t)) })
	equal(t, "at rest after the takeover", before.labelled(), theirs.waitUntilStable(t, watchwright))
	equal(t, "the job made while both ran", lateBefore.labelled(), late.read(t))

	theirs.each(t, "move", cycle("second"))
	equal(t, "after suspending and resuming", before.kept(), theirs.read(t).kept())

	ours := newJobGroup(t, common...)
	different := newJobGroup(t, testJob{"flux", local("flux"), fluxRun, "running"}, testJob{"quirks", local("quirks"), bigger, "running"})
	trainer = startTrainer(t)
	ours.each(t, "move beside Trainer", func(s testJob, j job) {
		if s.name == "admitted" {
			cycle("second")(s, j)
		}
	})
	before, oursBefore, differentBefore := theirs.waitUntilStable(t, watchwright), ours.read(t), different.read(t)
	handOver(t, watchwright, trainer)
	trainer.admit()
	equal(t, "Trainer's jobs after the hand-back", before, theirs.waitUntilStable(t, trainer).labelled())
	equal(t, "Watchwright's jobs after the hand-back", oursBefore, ours.read(t).labelled())
	// Trainer leaves a JobSet running that it would have rendered differently, but puts in its own Flux files.
	differentAfter := different.read(t)
	for _, o := range []objects{differentBefore, differentAfter} {
		delete(o, "ConfigMap flux-flux-entrypoint")
		delete(o, "Secret flux-flux-curve")
	}
	equal(t, "jobs with differences after the hand-back", differentBefore, differentAfter)

	for _, f := range []jobGroup{theirs, ours} {
		f.each(t, "move back", func(s testJob, j job) {
			switch {
			case s.finished():
			case s.runtime == local("labelled"):
				cycle("third")(s, j)
			default: // Trainer cannot clear a pod template's last label, whoever set it.
				j.suspend()
				j.admit("third")
			}
		})
	}
	equal(t, "Watchwright's jobs after suspending and resuming", oursBefore.kept(), ours.read(t).kept())
}

// Releases of Trainer before snapshots leave jobs like these. Their runtime may have changed or gone since.
func TestTakeoverWithoutSnapshots(t *testing.T) {
	trainer := startTrainer(t)
	trainer.admit()
	f := newJobGroup(t,
		testJob{"same", stockMPI, "{numNodes: 3}", "running"},
		testJob{"edited", local("labelled"), twoNodes, "admitted"},
		testJob{"edited-mpi", local("launcher-first"), twoNodes, "running"},
		testJob{"gone", local("quirks"), twoNodes, "running"},
	)
	f.waitUntilStable(t, trainer)
	trainer.Kill()
	dropLease(t)
	for _, s := range f.jobs {
		cluster.Must(t, c.Kube.CoreV1().ConfigMaps(f.namespace).Delete(t.Context(), s.name+"-runtime-snapshot", metav1.DeleteOptions{}))
	}
	cluster.Must(t, c.Kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().Delete(t.Context(), "validator.trainer.kubeflow.org", metav1.DeleteOptions{}))
	cluster.Must(t, c.SyncWebhooks(t.Context()))
	runtimes := c.Client(t, "trainer.kubeflow.org/v1alpha1", "TrainingRuntime", f.namespace)
	cluster.Must(t, runtimes.Delete(t.Context(), "quirks", metav1.DeleteOptions{}))
	for _, name := range []string{"labelled", "launcher-first"} {
		_, err := runtimes.Patch(t.Context(), name, types.JSONPatchType, []byte(`[
			{"op": "add", "path": "/spec/template/spec/network", "value": {"subdomain": "moved"}},
			{"op": "replace", "path": "/spec/template/spec/replicatedJobs/0/template/spec/template/spec/containers/0/image", "value": "newer"}]`), metav1.PatchOptions{})
		cluster.Must(t, err)
	}

	before := f.read(t).labelled()
	watchwright := startWatchwright(t)
	job{t, f.namespace, "gone"}.waitCondition("Stalled", metav1.ConditionTrue)
	withoutSnapshots := func(o objects) objects {
		unstructured.RemoveNestedField(o["TrainJob gone"].Object, "status", "conditions")
		maps.DeleteFunc(o, func(key string, _ unstructured.Unstructured) bool { return strings.HasSuffix(key, "-runtime-snapshot") })
		return o
	}
	cluster.Eventually(t, func() error { return differ("after the takeover", before, withoutSnapshots(f.read(t))) })
	equal(t, "at rest after the takeover", before, withoutSnapshots(f.waitUntilStable(t, watchwright)))

	f.each(t, "go on", func(s testJob, j job) {
		if s.name != "gone" {
			cycle("second")(s, j)
			return
		}
		for _, pod := range j.waitPods("node", 2) {
			setPhase(j.t, pod, corev1.PodSucceeded)
		}
		j.waitCondition("Complete", metav1.ConditionTrue)
	})
	equal(t, "after suspending and resuming", before.kept(), withoutSnapshots(f.read(t)).kept())
}

// The base takes another Lease than Trainer's.
func TestTheBaseWaitsForARunningTrainer(t *testing.T) {
	trainer := startTrainer(t)
	trainer.admit()
	running := testJob{"mpi", stockMPI, "{numNodes: 3}", "running"}
	newJobGroup(t, running)

	// Backfill labels Trainer's children, which does them no harm.
	proxy := c.Proxy(t, c.Config)
	w := c.Watchwright(t, cluster.WatchwrightOptions{Spec: cluster.Path("deploy", "base", "spec.yaml"), Kubeconfig: proxy.Kubeconfig})
	jobs := newJobGroup(t, running)
	cluster.Eventually(t, func() error {
		summary, err := cluster.HTTPGet(t.Context(), "http://"+w.DebugAddress+"/summary")
		if err == nil && !strings.Contains(string(summary), leader(t)+" holds the Lease "+system+"/"+leaseName) {
			err = fmt.Errorf("the status does not name Trainer: %s", summary)
		}
		return err
	})
	equal(t, "writes beside Trainer", nil, proxy.Requests(func(r cluster.Request) bool {
		return cluster.Writes(r) && (r.Verb != "patch" || r.Subresource != "" || strings.Contains(string(r.Body), `"spec"`))
	}))

	// Trainer's webhooks would refuse the edits once it has gone.
	cluster.Must(t, trainer.Stop())
	dropLease(t)
	admission := c.Kube.AdmissionregistrationV1()
	cluster.Must(t, admission.MutatingWebhookConfigurations().Delete(t.Context(), "defaulter.trainer.kubeflow.org", metav1.DeleteOptions{}))
	cluster.Must(t, admission.ValidatingWebhookConfigurations().Delete(t.Context(), "validator.trainer.kubeflow.org", metav1.DeleteOptions{}))
	jobs.each(t, "suspend", func(_ testJob, j job) { j.suspend() })
}
