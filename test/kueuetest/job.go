package kueuetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/test/cluster"
)

// Job is an object of a queued kind.
type Job struct {
	*World
	// Created is the server's reply to its creation.
	Created *unstructured.Unstructured
	Client  dynamic.ResourceInterface
}

// The paths of each kind's suspend field and templates.
var paths = map[string][]string{
	"Job":        {"spec.suspend", "spec.template"},
	"MPIJob":     {"spec.runPolicy.suspend", "spec.mpiReplicaSpecs.Launcher.template", "spec.mpiReplicaSpecs.Worker.template"},
	"Simulation": {"spec.control.paused", "spec.coordinator", "spec.solvers.pod"},
}

// Containers is a minimal pod spec, in YAML's flow style.
const Containers = `restartPolicy: Never, containers: [{name: c, image: none, resources: {requests: {cpu: "1"}}}]`

// JobText is a suspended Job in the queue "main" that no Job controller acts on. Its pod's spec also has
// fields, which are in flow style.
func JobText(name, fields string) string {
	return fmt.Sprintf(`
apiVersion: batch/v1
kind: Job
metadata: {name: %s, labels: {%s: main}}
spec:
  suspend: true
  managedBy: example.com/test
  template: {spec: {%s, %s}}
`, name, QueueLabel, Containers, fields)
}

// MPIJobText is a suspended MPIJob in the queue "main". Only its launcher has a selector.
const MPIJobText = `
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: mpi, labels: {` + QueueLabel + `: main}}
spec:
  runPolicy: {suspend: true}
  mpiReplicaSpecs:
    Launcher: {replicas: 1, template: {spec: {` + Containers + `, nodeSelector: {role: launcher}}}}
    Worker: {replicas: 3, template: {spec: {` + Containers + `}}}
`

// Create makes a job from YAML.
func (w *World) Create(text string) *Job {
	w.Helper()
	objects, err := cluster.Decode(text)
	w.Must(err)
	j := &Job{World: w, Client: w.Cluster.Client(w.T, objects[0].GetAPIVersion(), objects[0].GetKind(), w.Namespace)}
	j.Created, err = j.Client.Create(w.Context(), objects[0], metav1.CreateOptions{})
	w.Must(err)
	return j
}

// Get reads the job from the server.
func (j *Job) Get() *unstructured.Unstructured {
	j.Helper()
	o, err := j.Client.Get(j.Context(), j.Created.GetName(), metav1.GetOptions{})
	j.Must(err)
	return o
}

// Patch sends a merge patch, written in YAML.
func (w *World) Patch(client dynamic.ResourceInterface, name, patch string, subresource ...string) error {
	data, err := yaml.YAMLToJSON([]byte(patch))
	if err == nil {
		_, err = client.Patch(w.Context(), name, types.MergePatchType, data, metav1.PatchOptions{}, subresource...)
	}
	return err
}

// TryEdit patches the job.
func (j *Job) TryEdit(patch string, subresource ...string) error {
	return j.Patch(j.Client, j.Created.GetName(), patch, subresource...)
}

// Edit is TryEdit for a patch that must be accepted.
func (j *Job) Edit(patch string, subresource ...string) {
	j.Helper()
	j.Must(j.TryEdit(patch, subresource...))
}

// SetPods writes the status as the Job controller does. Like older versions of it, it never clears the start time.
func (j *Job) SetPods(active int) {
	j.Helper()
	if active == 0 {
		j.Edit(`status: {active: 0}`, "status")
		return
	}
	j.Edit(fmt.Sprintf(`status: {active: %d, startTime: %q}`, active, time.Now().UTC().Format(time.RFC3339)), "status")
}

// Field returns the value at a dotted path, or nil.
func Field(o *unstructured.Unstructured, path string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(o.Object, strings.Split(path, ".")...)
	return value
}

// Suspended reads the kind's suspend field.
func Suspended(o *unstructured.Unstructured) bool { return Field(o, paths[o.GetKind()][0]) == true }

// Convert decodes one form of JSON into another.
func Convert(from, to any) error {
	data, err := json.Marshal(from)
	return errors.Join(err, json.Unmarshal(data, to))
}

// Placement shows each pod set's selector and the keys it tolerates, as "disk=ssd pool=a ~pool-a | pool=b".
func Placement(o *unstructured.Unstructured) string {
	var sets []string
	for _, path := range paths[o.GetKind()][1:] {
		var template corev1.PodTemplateSpec
		if err := Convert(Field(o, path), &template); err != nil {
			return err.Error()
		}
		var words []string
		for key, value := range template.Spec.NodeSelector {
			words = append(words, key+"="+value)
		}
		slices.Sort(words)
		for _, t := range template.Spec.Tolerations {
			words = append(words, "~"+t.Key)
		}
		sets = append(sets, strings.Join(words, " "))
	}
	return strings.Join(sets, " | ")
}

// Is checks the suspend field and the [Placement].
func (j *Job) Is(suspended bool, placement string) error {
	o := j.Get()
	if Suspended(o) != suspended || Placement(o) != placement {
		return fmt.Errorf("%s has suspend=%t and %q, want %t and %q", o.GetName(), Suspended(o), Placement(o), suspended, placement)
	}
	return nil
}

// WaitRunning waits for the job to be unsuspended with this [Placement].
func (j *Job) WaitRunning(placement string) {
	j.Helper()
	j.Eventually(func() error { return j.Is(false, placement) })
}

// WaitSuspended waits for the job to be suspended, restored or not.
func (j *Job) WaitSuspended() {
	j.Helper()
	j.Eventually(func() error {
		if !Suspended(j.Get()) {
			return errors.New("the job is not suspended")
		}
		return nil
	})
}

// WaitRestored waits for the job to be suspended with exactly the templates that it was created with.
func (j *Job) WaitRestored() {
	j.Helper()
	j.WaitSuspended()
	j.Eventually(func() error {
		o := j.Get()
		for _, path := range paths[o.GetKind()][1:] {
			if diff := cmp.Diff(Field(j.Created, path), Field(o, path)); diff != "" {
				return fmt.Errorf("%s (-created +now):\n%s", path, diff)
			}
		}
		return nil
	})
}

// WantAnnotation fails the test unless the job has this annotation now.
func (j *Job) WantAnnotation(key, want string) {
	j.Helper()
	if got := j.Get().GetAnnotations()[key]; got != want {
		j.Errorf("%s is %s, want %s", key, got, want)
	}
}

// ChildText is [JobText] with a controller, and not suspended.
func ChildText(name string, owner *unstructured.Unstructured) string {
	return strings.NewReplacer("suspend: true", "suspend: false", "labels: {", OwnedBy(owner)+", labels: {").Replace(JobText(name, Own))
}

// OwnedBy is the field of an object's metadata that makes owner its controller.
func OwnedBy(owner *unstructured.Unstructured) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %q, uid: %q, controller: true}]",
		owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID())
}

// JobSetText is a JobSet of one pod, with more fields in its metadata.
func JobSetText(name, metadata string) string {
	return fmt.Sprintf(`{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, metadata: {name: %s, %s},
		spec: {suspend: true, replicatedJobs: [{name: a, template: {spec: {template: {spec: {%s}}}}}]}}`, name, metadata, Containers)
}
