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

// cleanUp removes what a finished job should no longer hold, and in time the job.
func (r *run) cleanUp(ctx context.Context) error {
	if err := errors.Join(r.removeExpiredJobSet(ctx), r.recall(ctx, engine.TrustMiss()), r.releaseVolcanoGroup(ctx)); err != nil {
		return err
	}
	if due, err := r.due(); !due {
		return err
	}
	// The snapshot may lack its label, and its runtime may keep the job for longer.
	if err := r.recall(ctx, engine.Live()); err != nil {
		return err
	}
	if due, err := r.due(); !due {
		return err
	}
	// The version protects a job whose annotation has just been changed.
	opts := engine.DeleteOptions{ResourceVersion: r.Job.ResourceVersion}
	return IgnoreNotFound(r.Client.Delete(ctx, r.Ref(api.TrainJobKind, r.Job.Name), r.Job.UID, opts))
}

func (r *run) removeExpiredJobSet(ctx context.Context) error {
	if !r.expired() || r.jobSet == nil || r.jobSet.DeletionTimestamp != nil {
		return nil
	}
	if err := IgnoreNotFound(r.Client.Delete(ctx, r.jobSetRef(), r.jobSet.UID, engine.DeleteOptions{})); err != nil {
		return fmt.Errorf("deleting %s: %w", r.jobSetRef(), err)
	}
	return nil
}

// recall learns what the job's runtime needs, if it still has a usable snapshot.
func (r *run) recall(ctx context.Context, opt engine.ReadOption) error {
	r.New = false
	meta, err := r.Peek(ctx, r.Ref(api.ConfigMapKind, r.Job.SnapshotName()), opt)
	if meta != nil {
		err = r.learn(ctx, meta.ResourceVersion)
	}
	if errors.Is(err, ErrNameTaken) || errors.Is(err, ErrBadSnapshot) || errors.Is(err, ErrStale) {
		return nil
	}
	return err
}

// due reports whether the job has outlived its time to live: its own, its runtime's, or the config's.
func (r *run) due() (bool, error) {
	ttl := api.Never
	if seconds := r.h.config.TTLSecondsAfterFinished; seconds != nil {
		ttl = time.Duration(*seconds) * time.Second
	}
	if text := cmp.Or(r.Job.Annotations[api.TTLAnnotation], r.note.needs.ttl); text != "" {
		var err error
		if ttl, err = api.ParseTTL(text); err != nil {
			return false, fmt.Errorf("keeping the job: annotation %s: %w", api.TTLAnnotation, err)
		}
	}
	if ttl == api.Never {
		return false, nil
	}
	at := r.status.Outcome().LastTransitionTime.Add(ttl)
	if r.Job.Status.Outcome() == nil || r.now.Before(at) {
		// A job that ended in this run has a version that the run does not know.
		r.wakeAt(at)
		return false, nil
	}
	return true, nil
}
