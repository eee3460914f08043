package kueuetest

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
)

// Workload is what tests read of a Kueue Workload.
type Workload struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		QueueName                   string
		Priority                    int
		MaximumExecutionTimeSeconds int
		PriorityClassRef            struct{ Kind, Name string }
		PodSets                     []struct {
			Name     string
			Count    int
			MinCount int
			Template corev1.PodTemplateSpec
		}
	}
	Status struct {
		Admission  *struct{ ClusterQueue string }
		Conditions []metav1.Condition
	}
}

// Condition returns a condition as "Status/Reason", or nothing.
func (w Workload) Condition(name string) string {
	if c := meta.FindStatusCondition(w.Status.Conditions, name); c != nil {
		return string(c.Status) + "/" + c.Reason
	}
	return ""
}

// Is reports whether a condition is true.
func (w Workload) Is(name string) bool { return meta.IsStatusConditionTrue(w.Status.Conditions, name) }

// Pending is true of a Workload that holds no quota.
func Pending(w Workload) bool {
	return w.Status.Admission == nil && !w.Is("QuotaReserved") && !w.Is("Admitted")
}

// WorkloadClient returns an administrator's client for the namespace's Workloads.
func (w *World) WorkloadClient() dynamic.ResourceInterface {
	w.Helper()
	return w.Cluster.Client(w.T, Kueue, "Workload", w.Namespace)
}

// Workloads returns those that the job controls.
func (j *Job) Workloads() (own []Workload) {
	j.Helper()
	list, err := j.WorkloadClient().List(j.Context(), metav1.ListOptions{})
	j.Must(err)
	for _, item := range list.Items {
		var w Workload
		j.Must(Convert(item.Object, &w))
		if metav1.IsControlledBy(&w, j.Created) {
			own = append(own, w)
		}
	}
	return own
}

// WaitWorkload waits for the job to have exactly one Workload, of which all the conditions hold.
func (j *Job) WaitWorkload(conditions ...func(Workload) bool) (w Workload) {
	j.Helper()
	j.Eventually(func() error {
		own := j.Workloads()
		if len(own) != 1 {
			return fmt.Errorf("the job has %d Workloads", len(own))
		}
		w = own[0]
		for i, holds := range conditions {
			if !holds(w) {
				return fmt.Errorf("condition %d does not hold of %s: %+v", i, w.Name, w.Status)
			}
		}
		return nil
	})
	return w
}

// Replaces is true of any Workload but old.
func Replaces(old Workload) func(Workload) bool {
	return func(w Workload) bool { return w.UID != old.UID }
}

// Has is true of a Workload with this condition true.
func Has(condition string) func(Workload) bool {
	return func(w Workload) bool { return w.Is(condition) }
}

// NoWorkload fails if the job has one.
func (j *Job) NoWorkload() error {
	if len(j.Workloads()) > 0 {
		return errors.New("the job has a Workload")
	}
	return nil
}

// DeleteWorkload deletes the job's Workload and returns it.
func (j *Job) DeleteWorkload() Workload {
	j.Helper()
	w := j.WaitWorkload()
	j.Must(j.WorkloadClient().Delete(j.Context(), w.Name, metav1.DeleteOptions{}))
	return w
}

// Run has the job admitted, and waits for it to run with this [Placement].
func (j *Job) Run(placement string, flavors ...string) {
	j.Helper()
	j.Scheduler.Admit(j, flavors...)
	j.WaitRunning(placement)
}
