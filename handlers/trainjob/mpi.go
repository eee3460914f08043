package trainjob

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

const (
	// mpiPatience is how long the mpi handler may be idle before a waiting job asks the server why.
	mpiPatience = 2 * time.Second
	// mpiBacklog is how long a job waits without asking while that handler is busy with others.
	mpiBacklog = time.Minute
)

var errNoMPIHandler = errors.New("has not been made; is the mpi handler in the spec, and running?")

// awaitMPI reports whether the mpi handler's objects exist, or the job needs none. The wait costs no
// request: their events end it.
func (r *run) awaitMPI(ctx context.Context) (ready bool, err error) {
	if !r.note.needs.mpi {
		return true, nil
	}
	// The hostfile is written last.
	refs := []engine.Ref{r.Ref(api.ConfigMapKind, r.Job.HostfileName()), r.Ref(api.SecretKind, r.Job.SSHSecretName())}
	for _, ref := range refs {
		found, err := r.Peek(ctx, ref, engine.TrustMiss())
		if err != nil {
			return false, err
		}
		if found == nil {
			return false, r.keepWaiting(ctx, refs)
		}
	}
	if r.note.waitingSince != 0 {
		r.note.waitingSince = 0
		r.h.mpiProgress.Store(r.now.UnixNano())
	}
	return true, nil
}

func (r *run) keepWaiting(ctx context.Context, refs []engine.Ref) error {
	if r.note.waitingSince == 0 {
		r.note.waitingSince = r.now.UnixNano()
	}
	waited := r.now.Sub(time.Unix(0, r.note.waitingSince))
	idle := min(waited, r.now.Sub(time.Unix(0, r.h.mpiProgress.Load())))
	stalled := meta.FindStatusCondition(r.Job.Status.Conditions, api.Stalled)
	if stalled == nil && idle < mpiPatience && waited < mpiBacklog {
		r.wakeAt(r.now.Add(max(mpiPatience, waited/2)))
		return nil
	}
	missing, err := r.diagnose(ctx, refs)
	if err == nil && missing != nil && (idle >= mpiBacklog || stalled != nil && stalled.Reason == reasonWaiting) {
		return fmt.Errorf("%s %w", missing, errNoMPIHandler)
	}
	if err == nil {
		r.wakeAt(r.now.Add(max(mpiPatience, waited/2)))
	}
	return err
}

// diagnose finds what stops the mpi handler, which cannot write the status, by rehearsing its writes.
func (r *run) diagnose(ctx context.Context, refs []engine.Ref) (missing *engine.Ref, err error) {
	plan, set, err := r.subject(ctx)
	if err != nil {
		return nil, err
	}
	for i, object := range []any{plan.Hostfile(set), render.SSHSecret(r.Job, []byte(placeholder), []byte(placeholder))} {
		if found, err := r.Peek(ctx, refs[i], engine.Live()); err != nil {
			return nil, err
		} else if found != nil {
			continue
		}
		if err := r.Client.Create(ctx, object, engine.WriteOptions{DryRun: true}); err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, fmt.Errorf("creating %s: %w", refs[i], err)
		}
		missing = &refs[i]
	}
	return missing, nil
}
