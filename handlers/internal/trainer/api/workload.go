package api

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Scheduling is a runtime's spec.scheduling. Without ReplicatedJobs, all of a job's Pods form one group.
type Scheduling struct {
	GroupSettings

	ReplicatedJobs []JobScheduling `json:"replicatedJobs"`
}

// JobScheduling makes one group of some replicated jobs.
type JobScheduling struct {
	GroupSettings

	Targets []string `json:"targetReplicatedJobs"`
	// Job has the settings if the target is a single Job. Only such a group can have resource claims.
	Job *GroupSettings `json:"job"`
}

// GroupSettings says how a group of Pods is scheduled. A runtime, a Workload and a PodGroup all spell it this way.
type GroupSettings struct {
	Policy         GroupPolicy      `json:"schedulingPolicy"`
	Constraints    GroupConstraints `json:"schedulingConstraints,omitzero"`
	DisruptionMode Sources          `json:"disruptionMode,omitempty"`
	ResourceClaims []PodClaim       `json:"resourceClaims,omitempty"`
}

// GroupPolicy has at most one member set. In a runtime, none means Gang.
type GroupPolicy struct {
	Basic *struct{} `json:"basic,omitempty"`
	Gang  *Gang     `json:"gang,omitempty"`
}

// Gang keeps the scheduler from binding any Pod until it can bind MinCount of them.
type Gang struct {
	MinCount int64 `json:"minCount"`
}

// GroupConstraints keeps a group within one topology domain.
type GroupConstraints struct {
	Topology []struct {
		Key string `json:"key"`
	} `json:"topology"`
}

// IsZero reports whether there is no constraint.
func (c GroupConstraints) IsZero() bool { return len(c.Topology) == 0 }

// GroupTemplate describes one PodGroup of a Workload.
type GroupTemplate struct {
	GroupSettings

	Name              string `json:"name,omitempty"`
	PriorityClassName string `json:"priorityClassName,omitempty"`
}

// Workload is Kubernetes' own, and not Kueue's.
type Workload struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		ControllerRef corev1.TypedLocalObjectReference `json:"controllerRef"`
		Templates     []GroupTemplate                  `json:"podGroupTemplates"`
	} `json:"spec"`
}

// WorkloadGroup is Kubernetes' own PodGroup.
type WorkloadGroup struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		GroupSettings

		PriorityClassName string `json:"priorityClassName,omitempty"`
		WorkloadRef       struct {
			WorkloadName string `json:"workloadName"`
			TemplateName string `json:"templateName"`
		} `json:"workloadRef"`
	} `json:"spec"`
}

// SchedulingGroup is how a Pod names its [WorkloadGroup].
type SchedulingGroup struct {
	PodGroupName string `json:"podGroupName,omitempty"`
}
