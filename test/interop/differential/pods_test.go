//go:build interop

package differential

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/watchwright/watchwright/test/cluster"
)

// checkPodTemplates holds our own validation of pod templates to the API server's: a job is Stalled with the reason
// InvalidPodTemplate exactly if the server refuses one of its Jobs.
func checkPodTemplates(t *testing.T, ours *scenario) {
	var refused, accepted int
	for name, s := range ours.created.states {
		if s.jobSet() == nil || s.stuck != "" {
			continue
		}
		var set struct {
			Spec struct {
				Jobs []struct {
					Template batchv1.JobTemplateSpec `json:"template"`
				} `json:"replicatedJobs"`
				Claims []struct {
					Templates []metav1.PartialObjectMetadata `json:"templates"`
				} `json:"volumeClaimPolicies"`
			} `json:"spec"`
		}
		cluster.Must(t, apiruntime.DefaultUnstructuredConverter.FromUnstructured(s.jobSet().Object, &set))
		var refusal error
		for _, j := range set.Spec.Jobs {
			job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "dry-run"}, Spec: j.Template.Spec}
			for _, policy := range set.Spec.Claims { // JobSet adds these volumes.
				for _, claim := range policy.Templates {
					job.Spec.Template.Spec.Volumes = append(job.Spec.Template.Spec.Volumes, corev1.Volume{Name: claim.Name})
				}
			}
			if _, err := c.Kube.BatchV1().Jobs(ours.namespace).Create(t.Context(), job, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); apierrors.IsInvalid(err) {
				refusal = err
			} else {
				cluster.Must(t, err)
			}
		}
		if all := allConditions(s.job); strings.Contains(all, "InvalidPodTemplate") != (refusal != nil) {
			t.Errorf("%s: the API server says %v, and we say %q", name, refusal, all)
		} else if refusal != nil {
			refused++
		} else {
			accepted++
		}
	}
	t.Logf("the API server agrees on %d invalid and %d valid jobs", refused, accepted)
	if refused == 0 || accepted == 0 {
		t.Error("that shows too little")
	}
}
