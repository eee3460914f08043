package reconcile

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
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
	ref := r.ref(api.ConfigMapKind, want.Name)
	var have corev1.ConfigMap
	switch raw, err := r.read(ctx, ref, &have); {
	case err != nil:
		return err
	case raw == nil:
		_, err := r.create(ctx, ref, want)
		return err
	}
	if err := r.label(ctx, ref, &have.ObjectMeta); err != nil || hasData(&have, want) || render.RenderedByTrainer(set) {
		return err
	}
	if r.jobSet == nil {
		// A JobSet that is not cached yet may be running with these scripts.
		if found, err := r.metadata(ctx, r.jobSetRef(), engine.Live()); err != nil {
			return err
		} else if found != nil {
			return r.retryWithLiveReads()
		}
	}
	return r.patch(ctx, ref, have.UID, mergePatch{Data: want.Data})
}
