package main

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// reportReady has the JobSet of every running job say that its Pods are ready. Until then the job is late, and the
// leader keeps asking the server why.
func (w *workload) reportReady(ctx context.Context) error {
	for _, j := range w.jobs {
		if j.deleted || j.finished || j.suspended {
			continue
		}
		if err := j.reportReady(ctx); err != nil {
			return jobError{j, err}
		}
	}
	return nil
}

func (j *job) reportReady(ctx context.Context) error {
	obj, err := j.client(j.jobSet()).Get(ctx, j.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var set struct {
		Spec struct {
			ReplicatedJobs []struct {
				Name     string `json:"name"`
				Replicas int32  `json:"replicas"`
			} `json:"replicatedJobs"`
		} `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &set); err != nil {
		return err
	}
	type counts struct {
		Name      string `json:"name"`
		Active    int32  `json:"active"`
		Ready     int32  `json:"ready"`
		Succeeded int32  `json:"succeeded"`
		Failed    int32  `json:"failed"`
		Suspended int32  `json:"suspended"`
	}
	var all []counts
	for _, r := range set.Spec.ReplicatedJobs {
		all = append(all, counts{Name: r.Name, Active: r.Replicas, Ready: r.Replicas})
	}
	status, err := json.Marshal(all)
	if err != nil {
		return err
	}
	return j.patch(ctx, j.jobSet(), `{"status":{"replicatedJobsStatus":`+string(status)+`}}`, "status")
}
