package kueue

import "strconv"

// With partial admission, Kueue may admit a batch/v1 Job with fewer pods than it asks for. The Job's parallelism is
// then reduced while it runs.
const (
	minParallelismKey  = "kueue.x-k8s.io/job-min-parallelism"
	syncCompletionsKey = "kueue.x-k8s.io/job-completions-equal-parallelism"
)

// reduction records that a partial admission lowered a pod set's count.
type reduction struct {
	From int32 `json:"from"`
	To   int32 `json:"to"`
}

// minCount returns the fewest pods that the job accepts, or nil if it needs all of them.
func (j *job) minCount() (*int32, error) {
	if j.kind.gvk != batchJobKind || len(j.podSets) != 1 || j.podSets[0].count == nil {
		return nil, nil
	}
	n, err := positiveInt("annotation", j.GetAnnotations(), minParallelismKey)
	if n == nil || *n >= j.podSets[0].pods {
		return nil, err
	}
	return n, nil
}

// admittedCount returns how many pods a pod set of the Workload may run.
func (w *workload) admittedCount(ps workloadPodSet) int32 {
	if a := w.assignment(ps.Name); a != nil && a.Count != nil && ps.MinCount != nil {
		return min(*a.Count, ps.Count)
	}
	return ps.Count
}

// setCount changes a pod set's count, and a Job's completions too if the Job asks to keep the two equal.
func (p *jobPatch) setCount(ps podSet, n int32) {
	if ps.count == nil {
		return
	}
	p.set(ps.count, n)
	if sync, _ := strconv.ParseBool(p.job.GetAnnotations()[syncCompletionsKey]); sync && ps.maxCount != nil {
		p.set(ps.maxCount, n)
	}
}
