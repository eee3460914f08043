package reconcile

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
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
	var opts []engine.ReadOption
	if r.jobSet == nil {
		opts = append(opts, engine.TrustMiss())
	}
	for _, ref := range refs {
		if found, err := r.hasMPIObject(ctx, ref, opts...); err != nil {
			return false, err
		} else if !found {
			return r.keepWaiting(ctx, refs)
		}
	}
	r.h.mpiPace.Arrived(&r.note.mpiWait, r.now)
	return true, nil
}

// hasMPIObject accepts anyone's Secret once there is a JobSet: Trainer starts a job with a user's own keys.
func (r *run) hasMPIObject(ctx context.Context, ref engine.Ref, opts ...engine.ReadOption) (bool, error) {
	found, err := r.Peek(ctx, ref, opts...)
	if r.jobSet != nil && ref.Kind == api.SecretKind && errors.Is(err, ErrNameTaken) {
		return true, nil
	}
	return found != nil, err
}

func (r *run) keepWaiting(ctx context.Context, refs []engine.Ref) (ready bool, err error) {
	idle, ask, again := r.h.mpiPace.Missed(&r.note.mpiWait, r.now)
	if stalled := meta.FindStatusCondition(r.Job.Status.Conditions, api.Stalled); ask || stalled != nil {
		switch missing, err := r.diagnose(ctx, refs); {
		case err != nil:
			return false, err
		case missing == nil:
			r.note.mpiWait = 0
			return true, nil // No watch selects them.
		case idle >= Backlog || stalled != nil && stalled.Reason == reasonWaiting:
			return false, fmt.Errorf("%s %w", missing, errNoMPIHandler)
		}
	}
	r.wakeAt(r.now.Add(again))
	return false, nil
}

// diagnose finds what stops the mpi handler, which cannot write the status, by rehearsing its writes.
func (r *run) diagnose(ctx context.Context, refs []engine.Ref) (missing *engine.Ref, err error) {
	plan, set, err := r.subject(ctx)
	if err != nil {
		return nil, err
	}
	for i, object := range []any{plan.Hostfile(set), render.SSHSecret(r.Job, []byte(placeholder), []byte(placeholder))} {
		if found, err := r.hasMPIObject(ctx, refs[i], engine.Live()); err != nil {
			return nil, err
		} else if found {
			continue
		}
		if err := r.Client.Create(ctx, object, engine.WriteOptions{DryRun: true}); err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, fmt.Errorf("creating %s: %w", refs[i], err)
		}
		missing = &refs[i]
	}
	return missing, nil
}
