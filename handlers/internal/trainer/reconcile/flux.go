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
	plan, set, err := r.planAndJobSet(ctx)
	if err == nil {
		err = r.ensureConfigMap(ctx, plan.FluxScripts(set), !render.RenderedByTrainer(set))
	}
	return errors.Join(err, r.ensureSecret(ctx, r.job.FluxSecretName(), newFluxSecret))
}
