package kueue

import (
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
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

// neglectedAfter is how long the instance that a Workload names has to act on an admission or an eviction. There may be
// no such instance: its selector may have been edited, or the job may have left through a field or a namespace.
const neglectedAfter = 5 * time.Minute

// checkOurs returns errNotOurs for a job that is not selected, unless it would otherwise hold quota for nothing or run
// with none. Such a job is only ever stopped, and the writes for that are the same whichever instance makes them.
func (s state) checkOurs() error {
	j, w := s.job, s.workload
	switch {
	case j == nil || !j.unselected:
		return nil
	case w == nil || !w.holdsQuota():
		if j.needsRestore() && !j.finished {
			return nil
		}
	case j.finished, j.leftThisInstance(w), w.neglected(j):
		return nil
	}
	return errNotOurs
}

func (j *job) leftThisInstance(w *workload) bool {
	selector := w.Annotations[selectorKey]
	return slices.Contains(j.kind.selectors, selector) && !j.matchesSelector(selector)
}

// neglected reports whether an instance that selected the job would have stopped or started it by now.
func (w *workload) neglected(j *job) bool {
	since := func(condition string) bool {
		return time.Since(meta.FindStatusCondition(w.Status.Conditions, condition).LastTransitionTime.Time) > neglectedAfter
	}
	switch {
	case w.is(conditionEvicted):
		return since(conditionEvicted)
	case j.suspended:
		return w.is(conditionAdmitted) && since(conditionAdmitted)
	}
	return w.whyCannotRun(j) != ""
}
