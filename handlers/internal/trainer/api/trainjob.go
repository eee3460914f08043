package api

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/internal/quantity"
)

// TrainJob is decoded and never written back whole.
type TrainJob struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec   TrainJobSpec   `json:"spec"`
	Status TrainJobStatus `json:"status"`
	// BadQuantity is the first quantity that Decode refused and left at zero. Such a job cannot be rendered.
	BadQuantity *quantity.Error `json:"-"`
}

// TrainJobSpec keeps a pointer wherever absent and empty differ.
type TrainJobSpec struct {
	RuntimeRef            RuntimeRef     `json:"runtimeRef"`
	Trainer               *Trainer       `json:"trainer"`
	Initializer           *Initializer   `json:"initializer"`
	RuntimePatches        []RuntimePatch `json:"runtimePatches"`
	Suspend               bool           `json:"suspend"`
	ManagedBy             string         `json:"managedBy"`
	ActiveDeadlineSeconds *int64         `json:"activeDeadlineSeconds"`
}

// RuntimeRef names the runtime that a TrainJob is built from.
type RuntimeRef struct {
	APIGroup *string `json:"apiGroup"`
	Kind     *string `json:"kind"`
	Name     string  `json:"name"`
}

// GroupKind applies the CRD's defaults, which a file has not been through.
func (r RuntimeRef) GroupKind() schema.GroupKind {
	return schema.GroupKind{Group: ptr.Deref(r.APIGroup, Group), Kind: ptr.Deref(r.Kind, ClusterRuntimeKind.Kind)}
}

// Supported reports whether the reference is to one of Trainer's two kinds of runtime.
func (r RuntimeRef) Supported() bool {
	kind := r.GroupKind()
	return kind == RuntimeKind.GroupKind() || kind == ClusterRuntimeKind.GroupKind()
}

// Trainer overrides the container that trains.
type Trainer struct {
	Image                 *string    `json:"image"`
	Command               []string   `json:"command"`
	Args                  []string   `json:"args"`
	Env                   []EnvVar   `json:"env"`
	NumNodes              *int32     `json:"numNodes"`
	NumProcPerNode        *int32     `json:"numProcPerNode"`
	ResourcesPerNode      *Resources `json:"resourcesPerNode"`
	ResourceClaimsPerNode []PodClaim `json:"resourceClaimsPerNode"`
}

// Initializer overrides the containers that fetch data.
type Initializer struct {
	Dataset *Source `json:"dataset"`
	Model   *Source `json:"model"`
}

// Source says where an initializer fetches from.
type Source struct {
	StorageURI *string                      `json:"storageUri"`
	Env        []EnvVar                     `json:"env"`
	SecretRef  *corev1.LocalObjectReference `json:"secretRef"`
}

// RuntimePatch is one manager's changes to the runtime's template.
type RuntimePatch struct {
	Manager string       `json:"manager"`
	Time    *metav1.Time `json:"time"`
	Spec    struct {
		Template TemplatePatch `json:"template"`
	} `json:"trainingRuntimeSpec"`
}

// TemplatePatch changes the JobSet.
type TemplatePatch struct {
	Metadata Meta `json:"metadata"`
	Spec     struct {
		ReplicatedJobs []JobPatch `json:"replicatedJobs"`
	} `json:"spec"`
}

// JobPatch changes one replicated job. The CRD admits only some fields of the pod.
type JobPatch struct {
	Name     string `json:"name"`
	Template struct {
		Metadata Meta `json:"metadata"`
		Spec     struct {
			Template corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	} `json:"template"`
}

// TrainJobStatus is the part of the status that the controller owns.
type TrainJobStatus struct {
	Conditions []metav1.Condition `json:"conditions"`
	JobsStatus []JobStatus        `json:"jobsStatus"`
	// TrainerStatus is written by the training code. It is never part of the controller's patch.
	TrainerStatus jsontext.Value `json:"trainerStatus,omitempty"`
}

// JobStatus counts the Jobs of one replicated job.
type JobStatus struct {
	Name      string `json:"name"`
	Ready     int32  `json:"ready"`
	Succeeded int32  `json:"succeeded"`
	Failed    int32  `json:"failed"`
	Active    int32  `json:"active"`
	Suspended int32  `json:"suspended"`
}

// The types of a TrainJob's conditions. Stalled is not Trainer's.
const (
	Suspended = "Suspended"
	Complete  = "Complete"
	Failed    = "Failed"
	Stalled   = "Stalled"
)

// Outcome returns the condition that ended the job, or nil.
func (s TrainJobStatus) Outcome() *metav1.Condition { return FirstTrue(s.Conditions, Complete, Failed) }

// FirstTrue returns the condition of the first of these types that is true, or nil.
func FirstTrue(conditions []metav1.Condition, types ...string) *metav1.Condition {
	for _, kind := range types {
		if c := meta.FindStatusCondition(conditions, kind); c != nil && c.Status == metav1.ConditionTrue {
			return c
		}
	}
	return nil
}

// ManagedHere reports whether this controller runs the job.
func (j *TrainJob) ManagedHere() bool {
	return cmp.Or(j.Spec.ManagedBy, ControllerName) == ControllerName
}

// NeverStarted reports whether the job shows no sign of ever having had a JobSet.
func (j *TrainJob) NeverStarted() bool { return len(j.Status.JobsStatus) == 0 }

// Trainer returns spec.trainer, which counts as empty when it is absent.
func (j *TrainJob) Trainer() Trainer { return ptr.Deref(j.Spec.Trainer, Trainer{}) }

// SnapshotName names the ConfigMap that holds the runtime as it was when the job began.
func (j *TrainJob) SnapshotName() string { return j.Name + "-runtime-snapshot" }

// SSHSecretName names an MPI job's key pair.
func (j *TrainJob) SSHSecretName() string { return j.Name + "-mpi-ssh-auth" }

// HostfileName names an MPI job's hostfile.
func (j *TrainJob) HostfileName() string { return j.Name + "-mpi-hostfile" }

// FluxScriptsName names a Flux job's scripts.
func (j *TrainJob) FluxScriptsName() string { return j.Name + "-flux-entrypoint" }

// FluxSecretName names a Flux job's certificate.
func (j *TrainJob) FluxSecretName() string { return j.Name + "-flux-curve" }

// StatusCAName names the job's copy of the status server's CA.
func (j *TrainJob) StatusCAName() string { return j.Name + "-tls-config" }

// ChildMeta returns the metadata of a child of the job.
func (j *TrainJob) ChildMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:            name,
		Namespace:       j.Namespace,
		Labels:          map[string]string{NameLabel: j.Name},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(j, TrainJobKind)},
	}
}

// ConfigMap returns a child of the job that holds data.
func (j *TrainJob) ConfigMap(name string, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{TypeMeta: TypeMeta(ConfigMapKind), ObjectMeta: j.ChildMeta(name), Data: data}
}

// TypeMeta spells a kind as an object does.
func TypeMeta(kind schema.GroupVersionKind) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind}
}
