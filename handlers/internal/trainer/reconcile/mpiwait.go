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

var errNoMPIHandler = errors.New("has not been created; is the mpi handler in the spec, and running?")

// mpiObjectsExist reports whether the mpi handler's objects exist, or the job needs none. Waiting
// normally costs no request, because their watch events start the next reconcile.
func (r *jobReconcile) mpiObjectsExist(ctx context.Context) (ready bool, err error) {
	if !r.state.needs.mpi {
		return true, nil
	}
	// The hostfile is written last.
	refs := []engine.Ref{r.ref(api.ConfigMapKind, r.job.HostfileName()), r.ref(api.SecretKind, r.job.SSHSecretName())}
	var opts []engine.ReadOption
	if r.jobSet == nil {
		opts = append(opts, engine.TrustMiss())
	}
	for _, ref := range refs {
		if found, err := r.hasMPIObject(ctx, ref, opts...); err != nil {
			return false, err
		} else if !found {
			return r.waitForMPI(ctx, refs)
		}
	}
	r.h.mpiWaits.arrived(&r.state.mpiWait, r.now)
	return true, nil
}

// hasMPIObject accepts a Secret with another owner once the JobSet exists, because Trainer lets a user supply the keys.
func (r *jobReconcile) hasMPIObject(ctx context.Context, ref engine.Ref, opts ...engine.ReadOption) (bool, error) {
	found, err := r.metadata(ctx, ref, opts...)
	if r.jobSet != nil && ref.Kind == api.SecretKind && errors.Is(err, errNameTaken) {
		return true, nil
	}
	return found != nil, err
}

func (r *jobReconcile) waitForMPI(ctx context.Context, refs []engine.Ref) (ready bool, err error) {
	idle, readLive, requeueAfter := r.h.mpiWaits.missed(&r.state.mpiWait, r.now)
	if stalled := meta.FindStatusCondition(r.job.Status.Conditions, api.Stalled); readLive || stalled != nil {
		switch missing, err := r.dryRunMPI(ctx, refs); {
		case err != nil:
			return false, err
		case missing == nil:
			r.state.mpiWait = 0
			return true, nil // No watch selects them.
		case idle >= busyTimeout || stalled != nil && stalled.Reason == reasonWaiting:
			return false, fmt.Errorf("%s %w", missing, errNoMPIHandler)
		}
	}
	r.requeueAt(r.now.Add(requeueAfter))
	return false, nil
}

// dryRunMPI repeats the mpi handler's writes as dry runs to find out why they fail. That handler cannot write the status.
func (r *jobReconcile) dryRunMPI(ctx context.Context, refs []engine.Ref) (missing *engine.Ref, err error) {
	plan, set, err := r.planAndJobSet(ctx)
	if err != nil {
		return nil, err
	}
	for i, object := range []any{plan.Hostfile(set), render.SSHSecret(r.job, []byte(placeholder), []byte(placeholder))} {
		if found, err := r.hasMPIObject(ctx, refs[i], engine.Live()); err != nil {
			return nil, err
		} else if found {
			continue
		}
		if err := r.client.Create(ctx, object, engine.WriteOptions{DryRun: true}); err != nil && !apierrors.IsAlreadyExists(err) {
			return nil, fmt.Errorf("creating %s: %w", refs[i], err)
		}
		missing = &refs[i]
	}
	return missing, nil
}
