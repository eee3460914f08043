//go:build interop

package dropin

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/watchwright/watchwright/test/cluster"
)

// job is a TrainJob, as its user and Kueue handle it.
type job struct {
	t               *testing.T
	namespace, name string
}

type trainJob struct {
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
		Jobs       []struct {
			Active int `json:"active"`
		} `json:"jobsStatus"`
	} `json:"status"`
}

type jobSet struct {
	Spec struct {
		Suspend bool `json:"suspend"`
		Jobs    []struct {
			Name     string                  `json:"name"`
			Template batchv1.JobTemplateSpec `json:"template"`
		} `json:"replicatedJobs"`
	} `json:"spec"`
}

func (j job) trainJobs() dynamic.ResourceInterface {
	return c.Client(j.t, "trainer.kubeflow.org/v1alpha1", "TrainJob", j.namespace)
}

func (j job) jobSets() dynamic.ResourceInterface {
	return c.Client(j.t, "jobset.x-k8s.io/v1alpha2", "JobSet", j.namespace)
}

// await waits until check accepts the object of the job's name.
func await[T any](j job, client dynamic.ResourceInterface, check func(T) error) {
	j.t.Helper()
	cluster.Eventually(j.t, func() error {
		obj, err := client.Get(j.t.Context(), j.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return check(as[T](j.t, obj))
	})
}

func (j job) waitCondition(kind string, status metav1.ConditionStatus) {
	j.t.Helper()
	await(j, j.trainJobs(), func(got trainJob) error {
		if !meta.IsStatusConditionPresentAndEqual(got.Status.Conditions, kind, status) {
			return fmt.Errorf("%s is not %s in %+v", kind, status, got.Status.Conditions)
		}
		return nil
	})
}

// pods returns those that have not ended. With no kubelet, they stay unscheduled until a test moves them on.
func (j job) pods(selector string) []corev1.Pod {
	list, err := c.Kube.CoreV1().Pods(j.namespace).List(j.t.Context(), metav1.ListOptions{
		LabelSelector: "jobset.sigs.k8s.io/jobset-name=" + j.name + selector,
		FieldSelector: "status.phase!=Succeeded,status.phase!=Failed",
	})
	cluster.Must(j.t, err)
	return slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil })
}

func (j job) waitPods(replicatedJob string, n int) (pods []corev1.Pod) {
	j.t.Helper()
	cluster.Eventually(j.t, func() error {
		pods = j.pods(",jobset.sigs.k8s.io/replicatedjob-name=" + replicatedJob)
		return differ("pods of "+replicatedJob, n, len(pods))
	})
	return pods
}

func setPhase(t *testing.T, pod corev1.Pod, phase corev1.PodPhase) {
	t.Helper()
	ready := corev1.ConditionFalse
	if phase == corev1.PodRunning {
		ready = corev1.ConditionTrue
	}
	_, err := c.Kube.CoreV1().Pods(pod.Namespace).Patch(t.Context(), pod.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"status": {"phase": %q, "conditions": [{"type": "Ready", "status": %q}]}}`, phase, ready), metav1.PatchOptions{}, "status")
	cluster.Must(t, err)
}

func (j job) patchSpec(spec string) error {
	_, err := j.trainJobs().Patch(j.t.Context(), j.name, types.MergePatchType, []byte(`{"spec": `+spec+`}`), metav1.PatchOptions{})
	return err
}

// suspend returns when no pod is left, and the TrainJob's status says so.
func (j job) suspend() {
	j.t.Helper()
	cluster.Must(j.t, j.patchSpec(`{"suspend": true}`))
	await(j, j.jobSets(), func(set jobSet) error { return differ("the JobSet's suspend", true, set.Spec.Suspend) })
	j.waitCondition("Suspended", metav1.ConditionTrue)
	await(j, j.trainJobs(), func(got trainJob) error {
		active := len(j.pods(""))
		for _, status := range got.Status.Jobs {
			active += status.Active
		}
		return differ("active jobs and pods", 0, active)
	})
}

// place sets Kueue's patch, which sends the pods of job "node" to a pool. With no pool it clears the patch.
func (j job) place(pool string, suspend bool) {
	j.t.Helper()
	patch := ""
	if pool != "" {
		patch = fmt.Sprintf(`, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": {
			"metadata": {"labels": {"pool/%[1]s": "yes"}, "annotations": {"pool/%[1]s": "yes"}},
			"spec": {"nodeSelector": {"pool/%[1]s": "yes"}, "tolerations": [{"key": "pool/%[1]s", "operator": "Exists"}]}}}}}]}}}`, pool)
	}
	// Trainer's webhook judges by a cached JobSet, which may still look active.
	cluster.Eventually(j.t, func() error {
		return j.patchSpec(fmt.Sprintf(`{"suspend": %t, "runtimePatches": [{"manager": "kueue.x-k8s.io/manager"%s}]}`, suspend, patch))
	})
}

// admit is Kueue's admission. It returns when the JobSet names that pool alone, and has pods there.
func (j job) admit(pool string) {
	j.t.Helper()
	j.place(pool, true)
	cluster.Must(j.t, j.patchSpec(`{"suspend": false}`))
	j.waitRunningIn(pool)
}

func (j job) waitRunningIn(pool string) {
	j.t.Helper()
	// Trainer sets the condition to False, and Watchwright removes it.
	await(j, j.trainJobs(), func(got trainJob) error {
		return differ("Suspended", false, meta.IsStatusConditionTrue(got.Status.Conditions, "Suspended"))
	})
	j.waitJobSetIn(pool)
	for _, pod := range j.waitPods("node", 2) {
		// JobSet merges a placement into the Jobs that it already has, so their pods keep earlier ones too.
		latest := slices.DeleteFunc(pools(pod.ObjectMeta, pod.Spec), func(p string) bool { return p != "pool/"+pool })
		equal(j.t, "the pod's pool", inPool(pool), latest)
	}
}

// evict is Kueue's eviction. It returns when the JobSet names no pool.
func (j job) evict() {
	j.t.Helper()
	j.suspend()
	j.place("", true)
	j.waitJobSetIn("")
}

func (j job) waitJobSetIn(pool string) {
	j.t.Helper()
	await(j, j.jobSets(), func(set jobSet) error { return differ("the JobSet's pools", inPool(pool), set.pools()) })
}

func (s jobSet) pools() (all []string) {
	for _, j := range s.Spec.Jobs {
		all = append(all, pools(j.Template.Spec.Template.ObjectMeta, j.Template.Spec.Template.Spec)...)
	}
	return all
}

// pools lists every mention of a pool.
func pools(metadata metav1.ObjectMeta, spec corev1.PodSpec) []string {
	text, _ := json.Marshal([]any{metadata.Labels, metadata.Annotations, spec.NodeSelector, spec.Tolerations})
	return poolName.FindAllString(string(text), -1)
}

var poolName = regexp.MustCompile(`pool/\w+`)

// inPool is what pools returns for a pod that place has sent there.
func inPool(pool string) []string {
	if pool == "" {
		return nil
	}
	return slices.Repeat([]string{"pool/" + pool}, 4)
}

func list(t *testing.T, client dynamic.ResourceInterface) []unstructured.Unstructured {
	t.Helper()
	found, err := client.List(t.Context(), metav1.ListOptions{})
	cluster.Must(t, err)
	return found.Items
}

// submit creates a TrainJob from the members of its spec, in YAML's flow style.
func submit(t *testing.T, namespace, name, spec string) job {
	t.Helper()
	c.MustApply(t, namespace, fmt.Sprintf("---\n{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: %s}, spec: {%s}}", name, spec))
	return job{t, namespace, name}
}
