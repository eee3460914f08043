package reconcile

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

func (r *run) provideFlux(ctx context.Context) error {
	if !r.note.needs.flux {
		return nil
	}
	return errors.Join(r.provideFluxScripts(ctx), r.provideFluxSecret(ctx))
}

func (r *run) provideFluxScripts(ctx context.Context) error {
	plan, set, err := r.subject(ctx)
	if err != nil {
		return err
	}
	want, err := plan.FluxScripts(set)
	if err != nil {
		return invalidError{err}
	}
	ref := r.Ref(api.ConfigMapKind, want.Name)
	var have corev1.ConfigMap
	switch raw, err := r.Read(ctx, ref, &have); {
	case err != nil:
		return err
	case raw == nil:
		_, err := r.Create(ctx, ref, want)
		return err
	}
	if err := r.Label(ctx, ref, &have.ObjectMeta); err != nil || HasData(&have, want) || render.TrainersFlux(set) {
		return err
	}
	if r.jobSet == nil {
		// A JobSet that no cache holds yet may be running with these scripts.
		if found, err := r.Peek(ctx, r.jobSetRef(), engine.Live()); err != nil {
			return err
		} else if found != nil {
			return r.startOver()
		}
	}
	return r.Patch(ctx, ref, have.UID, Patch{Data: want.Data})
}

func (r *run) provideFluxSecret(ctx context.Context) error {
	ref := r.Ref(api.SecretKind, r.Job.FluxSecretName())
	if found, err := r.Find(ctx, ref); found != nil || err != nil {
		return err
	}
	certificate, err := CurveCert(r.Job.Name)
	if err != nil {
		return err
	}
	_, err = r.Create(ctx, ref, render.FluxSecret(r.Job, certificate))
	return err
}
