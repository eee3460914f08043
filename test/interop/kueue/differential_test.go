//go:build interop

package kueue_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/kueuetest"
)

var (
	seed     = flag.Uint64("seed", 1, "seed of the generated jobs")
	jobCount = flag.Int("jobs", 100, "number of generated jobs")
)

// Kueue's own integration makes a Workload for each generated job. The handler must then take that Workload over
// unchanged and, once it is deleted, make an equal one. The test is not parallel, because it restarts Kueue.
func TestSameWorkloadsAsKueue(t *testing.T) {
	w := kueuetest.NewWorld(t, c, nil, "kueue")
	c.MustApply(t, "", `
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: pods-low}, value: -5}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: pods-high}, value: 500}
---
{apiVersion: `+kueuetest.Kueue+`, kind: WorkloadPriorityClass, metadata: {name: generated}, value: 70}`)

	texts := map[types.UID]string{}
	var theirs map[types.UID]unstructured.Unstructured
	underKueue(w, func() {
		g := generator{Rand: rand.New(rand.NewPCG(*seed, 0))}
		for i := range *jobCount {
			text := g.job(i)
			texts[w.Create(text).Created.GetUID()] = text
		}
		theirs = waitWorkloads(w, len(texts), "")
	})

	for job, adopted := range waitWorkloads(w, len(texts), "watchwright.dev/kueue-job") {
		if original := theirs[job]; adopted.GetUID() != original.GetUID() || adopted.GetGeneration() != original.GetGeneration() {
			t.Errorf("the takeover replaced or changed the Workload of:\n%s", texts[job])
		}
	}
	w.Engine.WaitIdle()
	if n := w.Proxy.Count(cluster.On("create", "workloads")) + w.Proxy.Count(cluster.On("delete", "workloads")); n > 0 {
		t.Fatalf("the takeover created or deleted %d Workloads", n)
	}

	for _, wl := range theirs {
		w.Must(w.WorkloadClient().Delete(t.Context(), wl.GetName(), metav1.DeleteOptions{}))
	}
	for job, ours := range waitWorkloads(w, len(texts), "watchwright.dev/kueue-job") {
		if diff := cmp.Diff(normalize(w, theirs[job]), normalize(w, ours), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("seed %d (-Kueue +Watchwright):\n%s\nfor the job:\n%s", *seed, diff, texts[job])
		}
	}
}

// waitWorkloads waits for n Workloads that match a selector and are not being deleted, and returns them by job.
func waitWorkloads(w *kueuetest.World, n int, selector string) map[types.UID]unstructured.Unstructured {
	w.Helper()
	byJob := map[types.UID]unstructured.Unstructured{}
	w.Eventually(func() error {
		list, err := w.WorkloadClient().List(w.Context(), metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		clear(byJob)
		for _, wl := range list.Items {
			if wl.GetDeletionTimestamp() == nil {
				byJob[metav1.GetControllerOf(&wl).UID] = wl
			}
		}
		if len(byJob) != n {
			return fmt.Errorf("%d of %d jobs have a Workload", len(byJob), n)
		}
		return nil
	})
	return byJob
}

// comparedWorkload is all of a Workload that its creator decides, less the differences that docs/kueue.md lists: the
// name, the finalizer, blockOwnerDeletion, and the labels and annotations under watchwright.dev.
type comparedWorkload struct {
	Labels, Annotations map[string]string
	Owners              []metav1.OwnerReference
	// Spec is untyped, so that a field that only one side sets cannot go unnoticed.
	Spec      map[string]any
	Templates []corev1.PodTemplateSpec
}

func normalize(w *kueuetest.World, wl unstructured.Unstructured) comparedWorkload {
	w.Helper()
	n := comparedWorkload{Labels: wl.GetLabels(), Annotations: wl.GetAnnotations(), Owners: wl.GetOwnerReferences()}
	n.Owners[0].BlockOwnerDeletion = nil
	for _, m := range []map[string]string{n.Labels, n.Annotations} {
		maps.DeleteFunc(m, func(key, _ string) bool { return strings.HasPrefix(key, "watchwright.dev/") })
	}
	n.Spec, _, _ = unstructured.NestedMap(wl.Object, "spec")
	for _, item := range n.Spec["podSets"].([]any) {
		// Kueue encodes a Go struct, which writes an absent field such as resources as {}.
		var template corev1.PodTemplateSpec
		podSet := item.(map[string]any)
		w.Must(kueuetest.Convert(podSet["template"], &template))
		n.Templates = append(n.Templates, template)
		delete(podSet, "template")
	}
	return n
}

// generator writes suspended jobs in YAML's flow style.
type generator struct {
	*rand.Rand
	// repeats holds variables that a container may name a second time. MPIJob's CRD allows none.
	repeats []string
}

func (g generator) oneOf(choices ...string) string { return choices[g.IntN(len(choices))] }

// some returns each entry with a chance of one in three, followed by a comma.
func (g generator) some(entries ...string) (text string) {
	for _, entry := range entries {
		if g.IntN(3) == 0 {
			text += entry + ", "
		}
	}
	return text
}

func (g generator) job(i int) string {
	name := fmt.Sprintf("j%d%s", i, g.oneOf("", ".dotted", strings.Repeat("x", 55)))
	labels := kueuetest.QueueLabel + ": " + g.oneOf("main", "other") + ", " + g.some(
		"team: a", "kueue.x-k8s.io/priority-class: generated", `kueue.x-k8s.io/max-exec-time-seconds: "3600"`)
	annotations := g.some("note: b", `provreq.kueue.x-k8s.io/maxRunDurationSeconds: "600"`)
	if i%5 == 4 {
		return fmt.Sprintf(`apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: %s, labels: {%s}, annotations: {%s}}
spec: {runPolicy: {%s suspend: true}, mpiReplicaSpecs: {%s Launcher: {replicas: 1, template: %s}}}`,
			name, labels, annotations, g.some("schedulingPolicy: {priorityClass: pods-high}"),
			g.oneOf("", "Worker: {replicas: 4, template: "+g.template()+"},", "Worker: {replicas: 0, template: "+g.template()+"},"), g.template())
	}
	g.repeats = []string{`{name: A, value: "2"}`, "{name: B}"}
	counts := g.oneOf("", "parallelism: 0,", "completions: 3,", "parallelism: 6,", "parallelism: 9, completions: 4,")
	if g.IntN(3) == 0 {
		counts = "parallelism: 8, completions: 8,"
		annotations += `kueue.x-k8s.io/job-min-parallelism: "3"`
	}
	return fmt.Sprintf(`apiVersion: batch/v1
kind: Job
metadata: {name: %s, labels: {%s}, annotations: {%s}}
spec: {suspend: true, managedBy: example.com/test, %s template: %s}`, name, labels, annotations, counts, g.template())
}

func (g generator) template() string {
	const podSet = "kueue.x-k8s.io/podset-"
	topology := g.oneOf("", "", podSet+"required-topology: rack, ", podSet+"preferred-topology: block, ", podSet+`unconstrained-topology: "true", `) +
		g.some(podSet+"slice-required-topology: rack, "+podSet+`slice-size: "2"`, podSet+"group-name: g")
	return fmt.Sprintf("{metadata: {%s annotations: {%s}}, spec: {restartPolicy: Never, %s containers: [%s]}}",
		g.some("labels: {app: x}", "finalizers: [example.com/keep]"), topology+g.some("note: c"),
		g.some(
			"nodeSelector: {disk: ssd}",
			"tolerations: [{key: own, operator: Exists}, {key: zone, value: z, effect: NoExecute, tolerationSeconds: 5}]",
			"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: gpu, operator: Exists}]}]}}}",
			"priorityClassName: "+g.oneOf("pods-low", "pods-high"),
			"schedulingGates: [{name: example.com/gate}]",
			"volumes: [{name: scratch, emptyDir: {sizeLimit: 1Gi}}]",
			"initContainers: ["+g.container("init", g.some("restartPolicy: Always"))+"]"),
		g.some(g.container("helper", ""))+g.container("main", ""))
}

func (g generator) container(name, fields string) string {
	return fmt.Sprintf("{name: %s, image: none, %s}", name, fields+g.some(
		"resources: "+g.oneOf(`{requests: {cpu: "0.5", memory: 1024Mi}}`, "{limits: {cpu: 2, example.com/gpu: 1}}", "{requests: {cpu: 100m}, limits: {cpu: 1}}"),
		`env: [{name: A, value: "1"}, {name: B, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, `+g.some(g.repeats...)+"]",
		"ports: [{containerPort: 80}]",
		"command: [run, '$(A)']"))
}
