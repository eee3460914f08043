package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// cleanUp deletes the children that a finished job must release, and the job itself once its TTL has expired.
func (r *jobReconcile) cleanUp(ctx context.Context) error {
	if err := errors.Join(r.removeExpiredJobSet(ctx), r.loadNeedsIfPossible(ctx, engine.TrustMiss()), r.releaseGroups(ctx)); err != nil {
		return err
	}
	if due, err := r.ttlExpired(); !due {
		return err
	}
	// The snapshot may lack its label, and its runtime may keep the job for longer.
	if err := r.loadNeedsIfPossible(ctx, engine.Live()); err != nil {
		return err
	}
	if due, err := r.ttlExpired(); !due {
		return err
	}
	// The resourceVersion protects a job whose annotation has just been changed.
	opts := engine.DeleteOptions{ResourceVersion: r.job.ResourceVersion}
	return engine.IgnoreNotFound(r.client.Delete(ctx, r.ref(api.TrainJobKind, r.job.Name), r.job.UID, opts))
}

func (r *jobReconcile) removeExpiredJobSet(ctx context.Context) error {
	if !r.deadlineExceeded() || r.jobSet == nil {
		return nil
	}
	return r.release(ctx, r.jobSetRef(), &r.jobSet.ObjectMeta)
}

// loadNeedsIfPossible loads what the job's runtime needs, if it still has a usable snapshot.
func (r *jobReconcile) loadNeedsIfPossible(ctx context.Context, opt engine.ReadOption) error {
	r.expectMissing = false
	meta, err := r.metadata(ctx, r.ref(api.ConfigMapKind, r.job.SnapshotName()), opt)
	if meta != nil {
		err = r.loadNeeds(ctx, meta.ResourceVersion)
	}
	if unusableSnapshot(err) || errors.Is(err, errStale) {
		return nil
	}
	return err
}

// ttlExpired reports whether the job has outlived its TTL, which comes from the job, else its runtime, else the config.
func (r *jobReconcile) ttlExpired() (bool, error) {
	ttl := api.Never
	if seconds := r.h.config.TTLSecondsAfterFinished; seconds != nil {
		ttl = time.Duration(*seconds) * time.Second
	}
	if text := cmp.Or(r.job.Annotations[api.TTLAnnotation], r.state.needs.ttl); text != "" {
		var err error
		if ttl, err = api.ParseTTL(text); err != nil {
			return false, fmt.Errorf("keeping the job: annotation %s: %w", api.TTLAnnotation, err)
		}
	}
	if ttl == api.Never {
		return false, nil
	}
	at := r.status.Outcome().LastTransitionTime.Add(ttl)
	if r.job.Status.Outcome() == nil || r.now.Before(at) {
		// If the job finished in this reconcile, the resourceVersion that was read is already out of date.
		r.requeueAt(at)
		return false, nil
	}
	return true, nil
}
