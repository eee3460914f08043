package reconcile

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// resumedAnnotation holds the time from which a resumed job's deadline counts. It is on the snapshot, which outlives a
// JobSet. Trainer keeps that time in a condition, with which kubectl and the SDK never show the job as running.
const resumedAnnotation = "watchwright.dev/resumed-at"

// longestDeadline keeps a duration from overflowing. It is over a century.
const longestDeadline = 1 << 32

// readResumption loads the time of the job's last resumption, if its deadline depends on that.
func (r *jobReconcile) readResumption(ctx context.Context) error {
	if r.job.Spec.ActiveDeadlineSeconds == nil || r.job.Spec.Suspend || r.job.Generation <= 1 || r.status.Outcome() != nil {
		return nil
	}
	// Another process may have written a time that is not cached yet, so only the API server's can end the job.
	for _, opt := range []engine.ReadOption{engine.TrustMiss(), engine.Live()} {
		snapshot, err := r.metadata(ctx, r.ref(api.ConfigMapKind, r.job.SnapshotName()), opt)
		if err != nil && !errors.Is(err, errNameTaken) {
			return err
		}
		if snapshot != nil {
			r.resumedAt, _ = time.Parse(time.RFC3339, snapshot.Annotations[resumedAnnotation]) // Without one, it is zero.
		}
		if at, running := r.deadline(); !running || r.now.Before(at) {
			break
		}
	}
	return nil
}

// recordResumption stores the time at which a job with a deadline is resumed, and reports whether it could.
func (r *jobReconcile) recordResumption(ctx context.Context) bool {
	ref, now := r.ref(api.ConfigMapKind, r.job.SnapshotName()), r.now.UTC().Truncate(time.Second)
	snapshot, _ := r.metadata(ctx, ref)
	patch := mergePatch{Metadata: metav1.ObjectMeta{Annotations: map[string]string{resumedAnnotation: now.Format(time.RFC3339)}}}
	if snapshot == nil || r.patch(ctx, ref, snapshot.UID, patch) != nil {
		return false
	}
	r.resumedAt = now
	return true
}

// deadline counts from the job's creation or its last resumption.
func (r *jobReconcile) deadline() (at time.Time, running bool) {
	seconds, start := r.job.Spec.ActiveDeadlineSeconds, r.job.CreationTimestamp.Time
	if seconds == nil || r.job.Spec.Suspend {
		return at, false
	}
	c := meta.FindStatusCondition(r.status.Conditions, api.Suspended)
	if c == nil && r.resumedAt.IsZero() && r.job.Generation > 1 && r.jobSet != nil {
		// Only the JobSet records the resumption if the snapshot was deleted, or if the deadline was added afterwards.
		c = meta.FindStatusCondition(r.jobSet.Status.Conditions, api.Suspended)
	}
	switch {
	case c != nil && c.Status == metav1.ConditionTrue:
		return at, false
	case c != nil:
		start = c.LastTransitionTime.Time
	case !r.resumedAt.IsZero():
		start = r.resumedAt
	}
	return start.Add(time.Duration(min(*seconds, longestDeadline)) * time.Second), true
}

func (r *jobReconcile) requeueAtDeadline() {
	if at, running := r.deadline(); running && r.status.Outcome() == nil {
		r.requeueAt(at)
	}
}
