package kueue

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// selectorKey is the annotation of a Workload that holds the label selector of the watch that selected its job. When
// instances divide jobs by label, each still sees every Workload. The annotation says which instance must release the
// quota of a job that none of them selects any more.
const selectorKey = "watchwright.dev/kueue-selector"

// errNotOurs ends the reconcile of a job that has a queue label but that this instance's watches do not select.
var errNotOurs = errors.New("the job is not selected")

func (j *job) matchesSelector(selector string) bool {
	parsed, err := labels.Parse(selector)
	return err == nil && parsed.Matches(labels.Set(j.GetLabels()))
}

// selectorAnnotation returns the annotation to set on the job's Workload, or nil if none is needed. w may be nil. A
// value stays for as long as it matches the job, so two instances never overwrite each other's in a loop.
func (j *job) selectorAnnotation(w *workload) map[string]string {
	if w != nil && w.Annotations[selectorKey] != "" && j.matchesSelector(w.Annotations[selectorKey]) {
		return nil
	}
	i := slices.IndexFunc(j.kind.selectors, j.matchesSelector)
	if i < 0 || j.kind.selectors[i] == "" && (w == nil || w.Annotations[selectorKey] == "") {
		return nil
	}
	return map[string]string{selectorKey: j.kind.selectors[i]}
}

// checkOurs returns errNotOurs unless the job is selected, or has left this instance's watch and still holds quota.
func (s state) checkOurs() error {
	j, w := s.job, s.workload
	if j == nil || !j.unselected {
		return nil
	}
	if w != nil && w.holdsQuota() {
		if selector := w.Annotations[selectorKey]; slices.Contains(j.kind.selectors, selector) && !j.matchesSelector(selector) {
			return nil
		}
	}
	return errNotOurs
}
