package kueue_test

import (
	"os"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/kueue"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	. "github.com/watchwright/watchwright/test/kueuetest"
	"github.com/watchwright/watchwright/watchconfig"
)

func example(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(cluster.Path("examples", path))
	cluster.Must(t, err)
	return string(text)
}

func TestQueuedJobIsCreatedSuspended(t *testing.T) {
	w := newWorld(t)
	w.RegisterWebhooks()
	job := example(t, "kueue/job.yaml")
	want(t, "a Job's suspend", Suspended(w.Create(job).Created), true)
	want(t, "an MPIJob's suspend", Suspended(w.Create(strings.Replace(MPIJobText, "runPolicy: {suspend: true}", "", 1)).Created), true)
	unqueued := strings.NewReplacer("name: render", "name: unqueued", "queue-name: main", `queue-name: ""`).Replace(job)
	want(t, "the suspend of a Job with an empty queue name", Suspended(w.Create(unqueued).Created), false)
}

func TestWebhookGuardsTheRecord(t *testing.T) {
	w := newWorld(t)
	w.RegisterWebhooks()
	annotate := func(key, value, spec string) string {
		return `{metadata: {annotations: {` + key + `: ` + value + `}}, spec: {` + spec + `}}`
	}
	const valid, suspend = `'[{"name":"launcher","nodeSelector":{}}]'`, `runPolicy: {suspend: true}`

	_, err := c.Apply(t.Context(), w.Namespace, strings.Replace(MPIJobText, "name: mpi,", "name: mpi, annotations: {"+Originals+": junk},", 1))
	wantError(t, err, Originals+" does not parse")
	j := w.Create(MPIJobText)
	wantError(t, j.TryEdit(annotate(Originals, valid, "")), "may change only in an update that also changes spec.runPolicy.suspend")

	const placed = "only-a=true pool=a role=launcher ~pool-a | only-a=true pool=a ~pool-a"
	j.Run(placed, "pool-a")
	for patch, refusal := range map[string]string{
		annotate(Originals, valid, ""):                                                "may change only in an update that also changes",
		annotate(Originals, "null", ""):                                               "may change only in an update that also changes",
		annotate(Originals, `"["`, suspend):                                           "does not parse",
		annotate(Originals, `"null"`, suspend):                                        "not one JSON list",
		annotate(Originals, `"[] []"`, suspend):                                       "not one JSON list",
		annotate(Originals, `'[{"nodeSelector":{}}]'`, suspend):                       "needs a name",
		annotate(Originals, `'[{"name":"a"},{"name":"a"}]'`, suspend):                 "needs a name",
		annotate(Originals, `'[{"name":"a","selector":{}}]'`, suspend):                "unknown field",
		annotate(Originals, `'[{"name":"a","nodeSelector":{"":""}}]'`, suspend):       "not a label",
		annotate(Added, "junk", suspend):                                              Added + " does not parse",
		annotate(Added, `"[]"`, suspend):                                              "only when the pod templates are restored",
		annotate(Added, "null", ""):                                                   "only when the pod templates are restored",
		`metadata: {labels: {` + QueueLabel + `: other}}`:                             QueueLabel + " may not change",
		`metadata: {labels: null}`:                                                    QueueLabel + " may not change",
		`spec: {mpiReplicaSpecs: {Worker: {replicas: -1}}}`:                           "Worker.replicas is not a count",
		`spec: {mpiReplicaSpecs: {Worker: {template: {spec: {nodeSelector: null}}}}}`: "Worker.template.spec.nodeSelector may not change",
	} {
		wantError(t, j.TryEdit(patch), refusal)
	}
	j.Edit(`metadata: {labels: {team: a}, annotations: {note: b}}`)
	w.Must(j.Is(false, placed))

	// The way to move an admitted job, as the refusals describe it.
	w.Scheduler.Evict(j)
	j.WaitRestored()
	wantError(t, j.TryEdit(annotate(Originals, "null", "")), "may change only in an update that also changes")
	j.Edit(`metadata: {labels: {` + QueueLabel + `: other}}`)
}

func TestCustomExample(t *testing.T) {
	t.Parallel()
	w := NewWorld(t, c, fakeKueue{}, "kueue-custom")
	w.RegisterWebhooks()
	text := example(t, "kueue-custom/simulation.yaml")
	_, err := c.Apply(t.Context(), w.Namespace, strings.Replace(text, "{kubernetes.io/arch: amd64}", "[amd64]", 1))
	wantError(t, err, "spec.solvers.pod is not a pod template")

	// The template has a field that no Kubernetes has, and none for metadata.
	j := w.Create(strings.Replace(text, "  coordinator:\n    spec:\n", "  coordinator:\n    spec:\n      future: 9007199254740993\n", 1))
	want(t, "paused", Suspended(j.Created), true)
	wl := j.WaitWorkload()
	want(t, "the pod sets", podSets(wl), "coordinator:1x1 solvers:2x1")
	setStatus(w, wl, `admissionChecks: [{name: check, state: Ready, message: "", lastTransitionTime: "2026-01-01T00:00:00Z",
		podSetUpdates: [{name: coordinator, labels: {l: "1"}}]}]`)
	const placed = "only-a=true pool=a ~pool-a | kubernetes.io/arch=amd64 only-b=true pool=b ~pool-b"
	j.Run(placed, "pool-a", "pool-b")
	want(t, "the added label", Field(j.Get(), "spec.coordinator.metadata.labels.l"), "1")

	j.Edit(`status: {pods: 3}`, "status")
	w.Scheduler.Evict(j)
	j.WaitRestored()
	w.Engine.WaitIdle()
	j.WaitWorkload(Has("QuotaReserved"))
	j.Edit(`status: {pods: 0}`, "status")
	j.Run(placed, "pool-a", "pool-b")
	j.Edit(`status: {phase: Diverged}`, "status")
	want(t, "Finished", j.WaitWorkload(Has("Finished")).Condition("Finished"), "True/Failed")
}

// The engine updates the caBundle only for the webhooks that it knows by name.
func TestExamplesListTheDeclaredWebhooks(t *testing.T) {
	for _, folder := range []string{"kueue", "kueue-custom"} {
		spec, err := watchconfig.Parse([]byte(example(t, folder+"/spec.yaml")))
		cluster.Must(t, err)
		var declared []string
		cluster.Must(t, testengine.Registry(map[string]engine.Factory{"kueue": func(s engine.Setup) (engine.Handler, error) {
			h, err := kueue.New(s)
			if err == nil {
				for _, hook := range append(h.(engine.Defaulter).MutatingWebhooks(), h.(engine.Validator).ValidatingWebhooks()...) {
					declared = append(declared, hook.Configuration+"/"+hook.Name)
				}
			}
			return h, err
		}}).Check(spec))

		objects, err := cluster.Decode(example(t, folder+"/webhooks.yaml"))
		cluster.Must(t, err)
		var listed []string
		for _, o := range objects {
			var configuration admissionv1.ValidatingWebhookConfiguration
			cluster.Must(t, Convert(o, &configuration))
			for _, hook := range configuration.Webhooks {
				listed = append(listed, configuration.Name+"/"+hook.Name)
			}
		}
		want(t, folder+"'s webhooks", strings.Join(listed, " "), strings.Join(declared, " "))
	}
}
