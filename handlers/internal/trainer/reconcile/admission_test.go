package reconcile_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/test/cluster"
)

// These call the handler as the webhook server does. test/interop/differential goes through the API server.

func (r *trainerEngine) toJSON(text string) []byte {
	data, err := yaml.YAMLToJSON([]byte(text))
	cluster.Must(r.T, err)
	return data
}

func (r *trainerEngine) request(object, old []byte) *admissionv1.AdmissionRequest {
	var head metav1.TypeMeta
	cluster.Must(r.T, json.Unmarshal(object, &head))
	req := &admissionv1.AdmissionRequest{Kind: metav1.GroupVersionKind(head.GroupVersionKind()), Namespace: r.ns, Operation: admissionv1.Create}
	if req.Object.Raw, req.OldObject.Raw = object, old; old != nil {
		req.Operation = admissionv1.Update
	}
	return req
}

// verdict checks that the refusal, or else the warning, has the wanted words. No words means neither.
func (r *trainerEngine) verdict(req *admissionv1.AdmissionRequest, want string) {
	r.Helper()
	validator, _ := r.handler.(engine.Validator)
	warnings, err := validator.Validate(r.Context(), req)
	got := strings.Join(warnings, "; ")
	if err != nil {
		got = "refused: " + err.Error()
	}
	if !strings.Contains(got, want) || want == "" && got != "" {
		r.Errorf("got %q, want %q for %s", got, want, req.Object.Raw)
	}
}

// update is the request for a merge patch of a job.
func (r *trainerEngine) update(name, patch string) *admissionv1.AdmissionRequest {
	job, err := r.client(api.TrainJobKind).Get(r.Context(), name, metav1.GetOptions{})
	cluster.Must(r.T, err)
	old, err := job.MarshalJSON()
	cluster.Must(r.T, err)
	patched, err := jsonpatch.MergePatch(old, r.toJSON(patch))
	cluster.Must(r.T, err)
	return r.request(patched, old)
}

func TestAdmittingNewObjects(t *testing.T) {
	r := newTrainerEngine(t)
	c.MustApply(t, r.ns, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: taken-runtime-snapshot}}")
	deprecated := strings.Replace(runtimeYAML("mlPolicy: {}"), "{name: own}", "{name: own, labels: {trainer.kubeflow.org/support: deprecated}}", 1)
	c.MustApply(t, r.ns, deprecated)
	for object, want := range map[string]string{
		jobYAML("j", onMPI):                                "",
		jobYAML("j", onOwn):                                `TrainingRuntime "own" is deprecated`,
		jobYAML("j", "runtimeRef: {name: missing}"):        "does not exist",
		jobYAML("j", "runtimeRef: {name: x, kind: Other}"): "unsupported runtime",
		jobYAML("taken", onMPI):                            "does not belong to this TrainJob",
		jobYAML("j", "suspend: maybe"):                     "refused: reading the TrainJob",
		jobYAML("j", "runtimeRef: {name: jax-distributed}, trainer: {numNodes: 2, env: [{name: JAX_NUM_PROCESSES, value: '9'}]}"): "also sets JAX_NUM_PROCESSES",
		strings.Replace(runtimeYAML("mlPolicy: {}"), "{name: own}", "{name: own, annotations: {watchwright.dev/mpi: MPICH}}", 1):  "[watchwright.dev/mpi] is unknown",
		deprecated:                    "is deprecated",
		runtimeYAML("scheduling: {}"): "refused: spec.scheduling: Forbidden",
		strings.Replace(deprecated, "node, image", "x, image", 1):            `needs a container named "node"`,
		"{apiVersion: trainer.kubeflow.org/v1alpha1, kind: OptimizationJob}": "refused: kind: Forbidden: OptimizationJobs need",
	} {
		r.verdict(r.request(r.toJSON(object), nil), want)
	}
}

func TestAdmittingUpdates(t *testing.T) {
	r := newTrainerEngine(t)
	moved := podPatch("spec: {nodeSelector: {zone: b}}")
	for name, spec := range map[string]string{"held": ", suspend: true", "running": "", "active": ", suspend: true", "late": ""} {
		r.submit(name, onTorch+spec)
		r.jobSet(name)
	}
	r.report("active", 1, "")
	r.submit("faulty", onTorch+", "+podPatch("spec: {containers: [{name: mistyped}]}"))
	r.conditions("faulty", "Stalled=True/InvalidTrainJob")
	defer r.proxy.HoldEvents(cluster.On("watch", "trainjobs"))()
	r.edit("late", "suspend: true, "+moved)

	for _, test := range []struct{ job, spec, want string }{
		{"held", moved, ""},
		{"held", "suspend: false, " + moved, ""},
		{"running", "suspend: true, " + moved, ""},
		{"running", moved, "only while the TrainJob is suspended"},
		{"active", moved, "has active jobs"},
		{"held", podPatch("spec: {schedulerName: other}"), "would change the JobSet's spec.replicatedJobs[0].template.spec.template.spec.schedulerName"},
		{"held", podPatch("spec: {affinity: {podAffinity: {}}}"), "spec.affinity"},
		{"held", "trainer: {numNodes: 2}", "spec.trainer: Forbidden"},
		{"held", "activeDeadlineSeconds: 5", "cannot be added or removed"},
		{"late", "suspend: false", "has not been suspended yet"},
		{"faulty", "suspend: true", ""},
	} {
		r.verdict(r.update(test.job, "{spec: {"+test.spec+"}}"), test.want)
	}
	const misspelt = "{metadata: {annotations: {watchwright.dev/ttl-second-after-finished: '5'}}}"
	r.verdict(r.update("held", misspelt), `did you mean "watchwright.dev/ttl-seconds-after-finished"?`)
	r.patch(api.TrainJobKind, "held", misspelt)
	r.verdict(r.update("held", "{spec: {suspend: false}}"), "")

	r.patch(api.ConfigMapKind, "held-runtime-snapshot", "{data: null, metadata: {labels: {edited: 'yes'}}}")
	cluster.Eventually(t, func() error {
		validator, _ := r.handler.(engine.Validator)
		if _, err := validator.Validate(t.Context(), r.update("held", "{}")); !strings.Contains(fmt.Sprint(err), "missing or empty") {
			return fmt.Errorf("with a bad snapshot: %w", err)
		}
		return nil
	})
	r.verdict(r.update("held", "{metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}}"), "")
}

func TestPatchesAreStampedWhenTheyChange(t *testing.T) {
	r := newTrainerEngine(t)
	const (
		then    = "time: '2020-01-01T00:00:00Z', "
		other   = "time: '2021-01-01T00:00:00Z', "
		changed = "trainingRuntimeSpec: {template: {metadata: {labels: {a: b}}}}"
		// A typed client sends these where there was nothing.
		respelt = "trainingRuntimeSpec: {template: {metadata: {}, spec: {replicatedJobs: []}}}"
	)
	job := func(patch string) []byte {
		if patch == "none" {
			return nil
		}
		return r.toJSON(jobYAML("j", "runtimePatches: [{manager: a.b/c, "+patch+"}]"))
	}
	for _, test := range []struct{ old, next, want string }{
		{"none", "", "now"}, {"none", then, "2020"}, {then, then + changed, "now"},
		{then, "", "2020"}, {then, other + respelt, "2020"}, {"", "", "unset"}, {"", other, "unset"},
	} {
		object := job(test.next)
		defaulter, _ := r.handler.(engine.Defaulter)
		ops, err := defaulter.Default(t.Context(), r.request(object, job(test.old)))
		cluster.Must(t, err)
		if ops != nil {
			patch, err := jsonpatch.DecodePatch(ops)
			cluster.Must(t, err)
			object, err = patch.Apply(object)
			cluster.Must(t, err)
		}
		var result api.TrainJob
		cluster.Must(t, api.Decode(object, &result))
		got := "unset"
		if at := result.Spec.RuntimePatches[0].Time; at != nil && at.Year() > 2021 {
			got = "now"
		} else if at != nil {
			got = fmt.Sprint(at.UTC().Year())
		}
		r.equal(fmt.Sprintf("the time after {%s} became {%s}", test.old, test.next), got, test.want)
	}
}

func TestAVariableFromEnvFromIsNotHiddenInSilence(t *testing.T) {
	r := newTrainerEngine(t)
	c.MustApply(t, r.ns, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {PET_NNODES: '4', PET_MASTER_PORT: '29500', FLUX_RC_EXTRA: /rc, OTHER: x}}")
	c.MustApply(t, r.ns, "---\n{apiVersion: v1, kind: Secret, metadata: {name: private}, stringData: {MASTER_PORT: '29500', PET_NODE_RANK: '0', JAX_PROCESS_ID: '0'}}")
	const inNode = `the runtime's ML policy also sets %s in container "node" of job "node". The value from %s is replaced`
	for i, test := range []struct{ policy, envFrom, trainer, variable, source string }{
		{"torch", "{configMapRef: {name: settings}}", "numNodes: 2", "PET_NNODES", `ConfigMap "settings"`},
		{"torch", "{configMapRef: {name: settings}}", "numNodes: 4", "", ""},
		{"torch", "{secretRef: {name: private}, prefix: PET_}", "", "PET_MASTER_PORT", `Secret "private"`},
		{"torch", "{secretRef: {name: private}, prefix: MY_}", "", "", ""},
		{"torch", "{secretRef: {name: missing}}, {secretRef: {name: private}}", "", "PET_NODE_RANK", `Secret "private"`},
		{"flux", "{configMapRef: {name: settings}}", "", "FLUX_RC_EXTRA", `ConfigMap "settings"`},
		{"xgboost", "{configMapRef: {name: settings}}, {secretRef: {name: private}}", "", "", ""},
	} {
		own := strings.NewReplacer("name: own", fmt.Sprint("name: own-", i), "image: first", "image: first, envFrom: ["+test.envFrom+"]")
		c.MustApply(t, r.ns, own.Replace(runtimeYAML("mlPolicy: {"+test.policy+": {}}")))
		validator, _ := r.handler.(engine.Validator)
		warnings, err := validator.Validate(t.Context(), r.request(r.toJSON(jobYAML("j", own.Replace(onOwn)+", trainer: {"+test.trainer+"}")), nil))
		cluster.Must(t, err)
		var want []string
		if test.variable != "" {
			want = append(want, fmt.Sprintf(inNode, test.variable, test.source))
		}
		r.equal(fmt.Sprint("the warnings for ", test), warnings, want)
	}
}
