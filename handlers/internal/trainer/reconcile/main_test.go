package reconcile_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/mpi"
	"github.com/watchwright/watchwright/handlers/trainjob"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// No JobSet controller runs here: the tests write its status. test/interop has the real one.
var c *cluster.Cluster

func TestMain(m *testing.M) {
	cluster.Main(m, &c, cluster.Options{
		Install:        cluster.Trainer,
		APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"},
	}, func(ctx context.Context, c *cluster.Cluster) error {
		return c.ApplyFiles(ctx, "", "testdata/volcano-crd.yaml")
	})
}

// trainerEngine runs the shipped spec in one namespace, behind a proxy, with only the RBAC permissions that it declares.
type trainerEngine struct {
	*testing.T

	ns      string
	spec    string
	proxy   *cluster.Proxy
	engine  *testengine.Engine
	handler engine.Handler
}

func withConfig(config string) func(string) string {
	return func(spec string) string { return spec + "handlers:\n  - name: trainjob\n    config: " + config + "\n" }
}

func metadataOnly(spec string) string {
	return strings.Replace(spec, "    kind: ConfigMap\n", "    kind: ConfigMap\n    metadataOnly: true\n", 1)
}

func noBackfill(spec string) string {
	return regexp.MustCompile(` +backfill: .*\n`).ReplaceAllString(spec, "")
}

func newTrainerEngine(t *testing.T, edits ...func(string) string) *trainerEngine {
	t.Parallel()
	return startTrainerEngine(t, edits...)
}

func startTrainerEngine(t *testing.T, edits ...func(string) string) *trainerEngine {
	r := &trainerEngine{T: t, ns: c.Namespace(t)}
	text, err := os.ReadFile(cluster.Path("examples", "trainer", "spec.yaml"))
	cluster.Must(t, err)
	r.spec = regexp.MustCompile(`(?m)^    kind: (TrainJob|TrainingRuntime|JobSet|ConfigMap|Secret|PodGroup)$`).
		ReplaceAllString(string(text), "$0\n    namespaces: ["+r.ns+"]")
	for _, edit := range edits {
		r.spec = edit(r.spec)
	}
	spec, err := watchconfig.Parse([]byte(r.spec))
	cluster.Must(t, err)
	permissions, err := r.registry().Permissions(spec, engine.WebhookOptions{})
	cluster.Must(t, err)
	user, err := testengine.NewUser(t.Context(), c, permissions)
	cluster.Must(t, err)
	r.proxy = c.Proxy(t, user.Config)
	r.start()
	return r
}

// bothWays runs a test with whole ConfigMaps in the cache, and with their metadata alone.
func bothWays(t *testing.T, test func(*trainerEngine), edits ...func(string) string) {
	t.Parallel()
	t.Run("whole", func(t *testing.T) { test(newTrainerEngine(t, edits...)) })
	t.Run("metadata", func(t *testing.T) { test(newTrainerEngine(t, append(edits, metadataOnly)...)) })
}

// registry keeps the first trainjob handler that it builds, which is the one that an engine runs.
func (r *trainerEngine) registry() *engine.Registry {
	var first sync.Once
	return testengine.Registry(map[string]engine.Factory{"mpi": mpi.New, "trainjob": func(s engine.Setup) (engine.Handler, error) {
		h, err := trainjob.New(s)
		first.Do(func() { r.handler = h })
		return h, err
	}})
}

func (r *trainerEngine) start() {
	r.engine = testengine.Start(r.T, r.spec, engine.Options{Config: r.proxy.Config, Registry: r.registry()})
	r.engine.WaitSynced()
}

func (r *trainerEngine) client(kind schema.GroupVersionKind) dynamic.ResourceInterface {
	return c.Client(r.T, kind.GroupVersion().String(), kind.Kind, r.ns)
}

func jobYAML(name, spec string) string {
	return fmt.Sprintf("{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: %s}, spec: {%s}}", name, spec)
}

const (
	onMPI   = "runtimeRef: {name: deepspeed-distributed}"
	onTorch = "runtimeRef: {name: torch-distributed}"
	onOwn   = "runtimeRef: {name: own, kind: TrainingRuntime}"
)

// submit makes a TrainJob from the members of its spec, in YAML's flow style.
func (r *trainerEngine) submit(name, spec string) *unstructured.Unstructured {
	return c.MustApply(r.T, r.ns, "---\n"+jobYAML(name, spec))
}

// runtimeYAML is the runtime "own", with one job that trains and more members of its spec.
func runtimeYAML(spec string) string {
	return `---
{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainingRuntime, metadata: {name: own}, spec: {` + spec + `,
 template: {spec: {replicatedJobs: [{name: node, template: {metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}},
   spec: {template: {spec: {containers: [{name: node, image: first, resources: {requests: {cpu: 2}}}]}}}}}]}}}}`
}

// podPatch is spec.runtimePatches with one patch of the pods of the job "node".
func podPatch(template string) string {
	return "runtimePatches: [{manager: example.com/queue, trainingRuntimeSpec: {template: {spec: {replicatedJobs: [{name: node, template: {spec: {template: {" + template + "}}}}]}}}}]"
}

func (r *trainerEngine) patch(kind schema.GroupVersionKind, name, patch string, subresource ...string) {
	r.Helper()
	data, err := yaml.YAMLToJSON([]byte(patch))
	cluster.Must(r.T, err)
	_, err = r.client(kind).Patch(r.Context(), name, types.MergePatchType, data, metav1.PatchOptions{}, subresource...)
	cluster.Must(r.T, err)
}

func (r *trainerEngine) edit(name, spec string) {
	r.Helper()
	r.patch(api.TrainJobKind, name, "{spec: {"+spec+"}}")
}

func (r *trainerEngine) remove(kind schema.GroupVersionKind, name string) {
	r.Helper()
	cluster.Must(r.T, r.client(kind).Delete(r.Context(), name, metav1.DeleteOptions{}))
}

// report writes the JobSet's status for the job "node".
func (r *trainerEngine) report(name string, active int, condition string) {
	r.Helper()
	if condition != "" {
		condition = fmt.Sprintf("{type: %s, status: 'True', reason: Done, message: over, lastTransitionTime: '%s'}", condition, time.Now().UTC().Format(time.RFC3339))
	}
	r.patch(api.JobSetKind, name, fmt.Sprintf("{status: {conditions: [%s], replicatedJobsStatus: [{name: node, active: %d, ready: %[2]d, succeeded: 0, failed: 0, suspended: 0}]}}",
		condition, active), "status")
}

// await returns an object once it exists and satisfies every condition.
func await[T any](r *trainerEngine, kind schema.GroupVersionKind, name string, conditions ...func(*T) bool) *T {
	r.Helper()
	var object *T
	client := r.client(kind)
	cluster.Eventually(r.T, func() error {
		u, err := client.Get(r.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		object = new(T)
		cluster.Must(r.T, api.Convert(u.Object, object))
		if slices.ContainsFunc(conditions, func(holds func(*T) bool) bool { return !holds(object) }) {
			unstructured.RemoveNestedField(u.Object, "metadata", "managedFields")
			unstructured.RemoveNestedField(u.Object, "data", "ssh-privatekey")
			return fmt.Errorf("not yet: %v", u.Object)
		}
		return nil
	})
	return object
}

func (r *trainerEngine) jobSet(name string, conditions ...func(*api.JobSet) bool) *api.JobSet {
	r.Helper()
	return await(r, api.JobSetKind, name, conditions...)
}

func suspended(want bool) func(*api.JobSet) bool {
	return func(s *api.JobSet) bool { return *s.Spec.Suspend == want }
}

func (r *trainerEngine) configMap(name string, conditions ...func(*corev1.ConfigMap) bool) *corev1.ConfigMap {
	r.Helper()
	return await(r, api.ConfigMapKind, name, conditions...)
}

func (r *trainerEngine) secret(name string, conditions ...func(*corev1.Secret) bool) *corev1.Secret {
	r.Helper()
	return await(r, api.SecretKind, name, conditions...)
}

// conditions waits until the job has exactly these, each as "Type=Status/Reason".
func (r *trainerEngine) conditions(name string, want ...string) *api.TrainJob {
	r.Helper()
	return await(r, api.TrainJobKind, name, func(j *api.TrainJob) bool {
		return slices.EqualFunc(j.Status.Conditions, want, func(c metav1.Condition, w string) bool {
			return fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason) == w
		})
	})
}

func (r *trainerEngine) active(name string, want int32) {
	r.Helper()
	await(r, api.TrainJobKind, name, func(j *api.TrainJob) bool {
		return len(j.Status.JobsStatus) == 1 && j.Status.JobsStatus[0].Active == want
	})
}

// counted waits for the gauge of jobs with these labels.
func (r *trainerEngine) counted(want float64, labels ...string) {
	r.Helper()
	cluster.Eventually(r.T, func() error {
		if got := r.engine.Metrics().Sum("watchwright_trainjobs", labels...); got != want {
			return fmt.Errorf("%v jobs are counted with %q, want %v", got, labels, want)
		}
		return nil
	})
}

func (r *trainerEngine) absent(kind schema.GroupVersionKind, name string) func() error {
	client := r.client(kind)
	return func() error {
		if _, err := client.Get(r.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%s %s is not absent (error: %w)", kind.Kind, name, err)
		}
		return nil
	}
}

// writes returns the writes since the last call, sorted, once the handlers have nothing left to do.
func (r *trainerEngine) writes() []string {
	r.engine.WaitSettled(c, r.proxy)
	var writes []string
	for _, req := range r.proxy.Requests(cluster.Writes) {
		if !req.Query.Has("dryRun") {
			writes = append(writes, strings.TrimSuffix(req.Verb+" "+req.Resource+"/"+req.Subresource, "/"))
		}
	}
	r.proxy.Reset()
	slices.Sort(writes)
	return writes
}

func (r *trainerEngine) wantWrites(want ...string) {
	r.Helper()
	if got := r.writes(); !slices.Equal(got, want) {
		r.Errorf("writes = %q, want %q", got, want)
	}
}

func (r *trainerEngine) equal(what string, got, want any) {
	r.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.Errorf("%s = %v, want %v", what, got, want)
	}
}
