package reconcile

import (
	"context"
	"errors"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// ensureMPI creates an MPI job's SSH Secret and hostfile if they are missing. Until the JobSet exists it also keeps
// the hostfile up to date. From then on the mpi handler does.
func (r *jobReconcile) ensureMPI(ctx context.Context) error {
	if !r.state.needs.mpi {
		return nil
	}
	keys := r.ref(api.SecretKind, r.job.SSHSecretName())
	found, err := r.metadata(ctx, keys)
	switch {
	case r.jobSet != nil && errors.Is(err, errNameTaken): // Trainer lets a user supply the keys.
	case err != nil:
		return err
	case found == nil:
		if err := r.createSecret(ctx, keys, newSSHSecret); err != nil {
			return err
		}
	}

	if r.jobSet != nil {
		if found, err := r.metadata(ctx, r.ref(api.ConfigMapKind, r.job.HostfileName())); found != nil || err != nil {
			return err
		}
	}
	plan, set, err := r.planAndJobSet(ctx)
	if err != nil {
		return err
	}
	return r.ensureConfigMap(ctx, plan.Hostfile(set), true)
}
