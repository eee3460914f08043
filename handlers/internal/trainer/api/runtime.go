package api

import (
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Runtime is a TrainingRuntime or a ClusterTrainingRuntime. Many jobs share one, so it is never changed.
type Runtime struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		MLPolicy       *MLPolicy      `json:"mlPolicy"`
		PodGroupPolicy PodGroupPolicy `json:"podGroupPolicy"`
		Scheduling     *Scheduling    `json:"scheduling"`
		Template       struct {
			Metadata Meta `json:"metadata"`
			// Spec stays JSON: each rendering decodes a copy of its own.
			Spec jsontext.Value `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// Policy returns the ML policy, which counts as empty when it is absent.
func (r *Runtime) Policy() MLPolicy { return ptr.Deref(r.Spec.MLPolicy, MLPolicy{}) }

// JobSetSpec returns a copy of the template.
func (r *Runtime) JobSetSpec() (JobSetSpec, error) {
	var spec JobSetSpec
	if len(r.Spec.Template.Spec) == 0 {
		return spec, nil
	}
	err := Decode(r.Spec.Template.Spec, &spec)
	return spec, err
}

// MLPolicy has at most one framework set.
type MLPolicy struct {
	NumNodes *int32       `json:"numNodes"`
	Torch    *TorchPolicy `json:"torch"`
	MPI      *MPIPolicy   `json:"mpi"`
	Flux     *FluxPolicy  `json:"flux"`
	JAX      *struct{}    `json:"jax"`
	XGBoost  *struct{}    `json:"xgboost"`
}

// TorchPolicy can give other containers the trainer's variables.
type TorchPolicy struct {
	EnvInjection struct {
		Targets []struct {
			JobName        string   `json:"jobName"`
			ContainerNames []string `json:"containerNames"`
		} `json:"targets"`
	} `json:"envInjection"`
}

// MPIPolicy describes a launcher and its workers.
type MPIPolicy struct {
	NumProcPerNode    int32   `json:"numProcPerNode"`
	Implementation    *string `json:"mpiImplementation"`
	SSHAuthMountPath  string  `json:"sshAuthMountPath"`
	RunLauncherAsNode bool    `json:"runLauncherAsNode"`
}

// FluxPolicy describes a Flux instance.
type FluxPolicy struct {
	NumProcPerNode int32 `json:"numProcPerNode"`
}

// PodGroupPolicy has at most one scheduler set.
type PodGroupPolicy struct {
	Coscheduling *struct {
		ScheduleTimeoutSeconds *int32 `json:"scheduleTimeoutSeconds"`
	} `json:"coscheduling"`
	Volcano *struct {
		NetworkTopology jsontext.Value `json:"networkTopology"`
	} `json:"volcano"`
}
