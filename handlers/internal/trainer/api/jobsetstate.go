package api

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// JobSetState holds the fields that every reconcile reads. It is much cheaper to decode than a JobSet.
type JobSetState struct {
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Suspend        bool           `json:"suspend"`
		ReplicatedJobs []JobOutline   `json:"replicatedJobs"`
		StartupPolicy  *StartupPolicy `json:"startupPolicy"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
		Jobs       []JobStatus        `json:"replicatedJobsStatus"`
		Restarts   int32              `json:"restarts"`
	} `json:"status"`
}

// JobOutline is a replicated job without its template.
type JobOutline struct {
	Name      string       `json:"name"`
	Replicas  *int32       `json:"replicas"`
	DependsOn []Dependency `json:"dependsOn"`
}

// NumReplicas returns the number of Jobs.
func (j JobOutline) NumReplicas() int32 { return ptr.Deref(j.Replicas, 1) }

// JobStatus returns the counts of a replicated job, which are zero if it has none yet.
func (s *JobSetState) JobStatus(name string) JobStatus {
	return ptr.Deref(find(s.Status.Jobs, func(j JobStatus) bool { return j.Name == name }), JobStatus{Name: name})
}

// reached reports whether all Jobs of a replicated job are Complete, or are at least Ready.
func (s *JobSetState) reached(name, state string) bool {
	status := s.JobStatus(name)
	count := status.Succeeded
	if state != Complete {
		count += status.Ready
	}
	return count >= ptr.Deref(find(s.Spec.ReplicatedJobs, func(j JobOutline) bool { return j.Name == name }), JobOutline{}).NumReplicas()
}

// UnmetDependency returns what JobSet waits for before it creates a replicated job, or nil.
func (s *JobSetState) UnmetDependency(j JobOutline) *Dependency {
	dependencies := j.DependsOn
	i := slices.IndexFunc(s.Spec.ReplicatedJobs, func(other JobOutline) bool { return other.Name == j.Name })
	if policy := s.Spec.StartupPolicy; policy != nil && policy.Order == "InOrder" && i > 0 {
		dependencies = []Dependency{{Name: s.Spec.ReplicatedJobs[i-1].Name, Status: "Ready"}}
	}
	return find(dependencies, func(d Dependency) bool { return !s.reached(d.Name, d.Status) })
}

// Ready reports whether all the Pods that should exist by now are ready or have succeeded.
func (s *JobSetState) Ready() bool {
	return len(s.Status.Jobs) > 0 && !s.Spec.Suspend && !slices.ContainsFunc(s.Spec.ReplicatedJobs, func(j JobOutline) bool {
		return !s.reached(j.Name, "Ready") && s.UnmetDependency(j) == nil
	})
}

// Outcome returns the condition that ended the JobSet, or nil.
func (s *JobSetState) Outcome() *metav1.Condition {
	return FirstTrue(s.Status.Conditions, "Completed", Failed)
}
