package kueue

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// claimKey is the annotation of a Workload that holds the label selector by which its job was watched.
// Instances that split jobs by label all see every Workload, and this says which of them is to wind
// down a job that none selects any more.
const claimKey = "watchwright.dev/kueue-selector"

// errNotOurs ends the run for a job that asks for a queue but that the spec's watches leave out.
var errNotOurs = errors.New("the job is not selected")

func (j *job) matches(selector string) bool {
	parsed, err := labels.Parse(selector)
	return err == nil && parsed.Matches(labels.Set(j.GetLabels()))
}

// claim returns the annotations that the job's Workload, which may be nil, lacks. A claim stands for as
// long as it matches the job, so two instances never take it from each other in turn.
func (j *job) claim(w *workload) map[string]string {
	if w != nil && w.Annotations[claimKey] != "" && j.matches(w.Annotations[claimKey]) {
		return nil
	}
	i := slices.IndexFunc(j.kind.selectors, j.matches)
	if i < 0 || j.kind.selectors[i] == "" && (w == nil || w.Annotations[claimKey] == "") {
		return nil
	}
	return map[string]string{claimKey: j.kind.selectors[i]}
}

// checkOurs lets through a job that is selected, or that left our watch and has quota to give back.
func (s state) checkOurs() error {
	j, w := s.job, s.workload
	if j == nil || !j.unselected {
		return nil
	}
	if w != nil && w.holdsQuota() {
		if claim := w.Annotations[claimKey]; slices.Contains(j.kind.selectors, claim) && !j.matches(claim) {
			return nil
		}
	}
	return errNotOurs
}
