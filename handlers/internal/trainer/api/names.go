// Package api holds the fields of Kubeflow Trainer's and JobSet's objects that the handlers use.
//
// A struct that is written back has a Rest field, which carries every member that it does not name.
// Decode and Encode know about it; encoding/json does not.
package api

import (
	"errors"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/quantity"
)

// Group is Trainer's API group.
const Group = "trainer.kubeflow.org"

// The kinds that the handlers read or write.
var (
	TrainJobKind          = schema.GroupVersionKind{Group: Group, Version: "v1alpha1", Kind: "TrainJob"}
	RuntimeKind           = schema.GroupVersionKind{Group: Group, Version: "v1alpha1", Kind: "TrainingRuntime"}
	ClusterRuntimeKind    = schema.GroupVersionKind{Group: Group, Version: "v1alpha1", Kind: "ClusterTrainingRuntime"}
	OptimizationJobKind   = schema.GroupVersionKind{Group: Group, Version: "v1alpha1", Kind: "OptimizationJob"}
	JobSetKind            = schema.GroupVersionKind{Group: "jobset.x-k8s.io", Version: "v1alpha2", Kind: "JobSet"}
	CoschedulingGroupKind = schema.GroupVersionKind{Group: "scheduling.x-k8s.io", Version: "v1alpha1", Kind: "PodGroup"}
	VolcanoGroupKind      = schema.GroupVersionKind{Group: "scheduling.volcano.sh", Version: "v1beta1", Kind: "PodGroup"}
	WorkloadKind          = schema.GroupVersionKind{Group: "scheduling.k8s.io", Version: "v1beta1", Kind: "Workload"}
	WorkloadGroupKind     = schema.GroupVersionKind{Group: "scheduling.k8s.io", Version: "v1beta1", Kind: "PodGroup"}
	PriorityClassKind     = schema.GroupVersionKind{Group: "scheduling.k8s.io", Version: "v1", Kind: "PriorityClass"}
	ConfigMapKind         = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}
	SecretKind            = schema.GroupVersionKind{Version: "v1", Kind: "Secret"}
	JobKind               = schema.GroupVersionKind{Group: "batch", Version: "v1", Kind: "Job"}
	PodKind               = schema.GroupVersionKind{Version: "v1", Kind: "Pod"}
	EventKind             = schema.GroupVersionKind{Version: "v1", Kind: "Event"}
)

const (
	// NameLabel is on every child, so that watches can select them.
	NameLabel = Group + "/trainjob-name"
	// StepLabel gives the role of a replicated job.
	StepLabel = Group + "/trainjob-ancestor-step"
	// JobSetNameLabel is put by JobSet on its Jobs and their Pods.
	JobSetNameLabel = "jobset.sigs.k8s.io/jobset-name"
	// ReplicatedJobLabel is on the same objects, and names their replicated job.
	ReplicatedJobLabel = "jobset.sigs.k8s.io/replicatedjob-name"
	// DifferencesAnnotation lists what makes an object differ from the one that Trainer would create.
	DifferencesAnnotation = "watchwright.dev/differences"

	// ControllerName is the value of spec.managedBy for the TrainJobs that this controller runs.
	ControllerName = Group + "/trainjob-controller"
	// FieldManager is Trainer's, so that either controller can remove a field that the other set.
	FieldManager = "trainer"
	// CreationFailedReason is the reason of the Event with which either controller reports an error.
	CreationFailedReason = "TrainJobResourcesCreationFailed"
)

// The values of StepLabel.
const (
	StepTrainer = "trainer"
	StepDataset = "dataset-initializer"
	StepModel   = "model-initializer"
)

const (
	// Node names the container that trains, and MPI's job of workers.
	Node = "node"
	// Launcher names the job that runs mpirun.
	Launcher = "launcher"
)

// Decode reads JSON into a struct. A quantity that would be too slow to parse is an error, except in a TrainJob,
// which records it in BadQuantity so that the job can still be suspended and get its status.
func Decode(data []byte, into any) error {
	err := quantity.Unmarshal(data, into)
	if job, isJob := into.(*TrainJob); isJob && errors.As(err, &job.BadQuantity) {
		return nil
	}
	return err
}

// Encode writes JSON as Kubernetes types expect it. Equal values give equal bytes.
func Encode(v any) ([]byte, error) {
	return json.Marshal(v, json.Deterministic(true), jsonv1.OmitEmptyWithLegacySemantics(true))
}

// Convert copies one type into another by way of JSON.
func Convert(from, into any) error {
	data, err := Encode(from)
	if err != nil {
		return err
	}
	return Decode(data, into)
}
