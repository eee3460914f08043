package reconcile

import (
	"context"
	"errors"

	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

func (r *jobReconcile) ensureFlux(ctx context.Context) error {
	if !r.state.needs.flux {
		return nil
	}
	return errors.Join(r.ensureFluxScripts(ctx), r.ensureSecret(ctx, r.job.FluxSecretName(), newFluxSecret))
}

func (r *jobReconcile) ensureFluxScripts(ctx context.Context) error {
	plan, set, err := r.planAndJobSet(ctx)
	if err != nil {
		return err
	}
	want, err := plan.FluxScripts(set)
	if err != nil {
		return invalidError{err}
	}
	return r.ensureConfigMap(ctx, want, !render.RenderedByTrainer(set))
}
