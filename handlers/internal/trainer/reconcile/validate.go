package reconcile

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
)

var (
	specPath    = field.NewPath("spec")
	runtimePath = specPath.Child("runtimeRef")
	patchesPath = specPath.Child("runtimePatches")
)

func (*jobHandler) ValidatingWebhooks() []engine.Webhook {
	var hooks []engine.Webhook
	for _, kind := range []schema.GroupVersionKind{api.ClusterRuntimeKind, api.OptimizationJobKind, api.RuntimeKind, api.TrainJobKind} {
		name := "validator." + strings.ToLower(kind.Kind) + "." + api.Group
		hooks = append(hooks, engine.Webhook{Configuration: "validator." + api.Group, Name: name, Kind: kind})
	}
	return hooks
}

func (h *jobHandler) Validate(ctx context.Context, req *admissionv1.AdmissionRequest) (warnings []string, err error) {
	if req.Operation != admissionv1.Create && req.Operation != admissionv1.Update {
		return nil, nil
	}
	var errs field.ErrorList
	switch req.Kind.Kind {
	case api.TrainJobKind.Kind:
		warnings, errs, err = h.validateJob(ctx, req)
	case api.RuntimeKind.Kind, api.ClusterRuntimeKind.Kind:
		warnings, errs, err = validateRuntime(req, h.config.FeatureGates)
	case api.OptimizationJobKind.Kind:
		if req.Operation == admissionv1.Create {
			errs = append(errs, field.Forbidden(field.NewPath("kind"), "OptimizationJobs need Trainer's OptimizationJob feature, which this controller does not have"))
		}
	}
	if err != nil || len(errs) == 0 {
		return warnings, err
	}
	// Trainer's refusals have this code.
	return warnings, &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: errs.ToAggregate().Error(),
	}}
}

// decodeRequest returns the object, and the old one or nil.
func decodeRequest[T any](req *admissionv1.AdmissionRequest) (object, old *T, err error) {
	object = new(T)
	if err = api.Decode(req.Object.Raw, object); err == nil && req.Operation == admissionv1.Update {
		old = new(T)
		err = api.Decode(req.OldObject.Raw, old)
	}
	if err != nil {
		return nil, nil, apierrors.NewBadRequest(fmt.Sprintf("reading the %s: %v", req.Kind.Kind, err))
	}
	return object, old, nil
}

// added drops the errors or warnings that an object already had. A rule that Trainer lacks must not keep anyone
// from suspending or deleting what Trainer admitted.
func added[S ~[]E, E any](now, before S) S {
	had := sets.New[string]()
	for _, e := range before {
		had.Insert(fmt.Sprint(e))
	}
	return slices.DeleteFunc(now, func(e E) bool { return had.Has(fmt.Sprint(e)) })
}

func deprecation(runtime *api.Runtime) []string {
	if runtime.Labels[api.Group+"/support"] != "deprecated" {
		return nil
	}
	return []string{fmt.Sprintf("%s %q is deprecated, and a future release of Kubeflow Trainer will remove it", runtime.Kind, runtime.Name)}
}

func validateRuntime(req *admissionv1.AdmissionRequest, gates api.FeatureGates) ([]string, field.ErrorList, error) {
	runtime, old, err := decodeRequest[api.Runtime](req)
	if err != nil {
		return nil, nil, err
	}
	warnings := render.AnnotationWarnings(runtime.Annotations)
	if old != nil {
		return added(warnings, render.AnnotationWarnings(old.Annotations)), added(render.CheckRuntime(runtime, gates), render.CheckRuntime(old, gates)), nil
	}
	return append(deprecation(runtime), warnings...), render.CheckRuntime(runtime, gates), nil
}

func (h *jobHandler) validateJob(ctx context.Context, req *admissionv1.AdmissionRequest) ([]string, field.ErrorList, error) {
	job, old, err := decodeRequest[api.TrainJob](req)
	if err != nil || job.DeletionTimestamp != nil {
		return nil, nil, err // The garbage collector removes its finalizer after the snapshot has gone.
	}
	job.Namespace = req.Namespace
	ref := job.Spec.RuntimeRef
	if !ref.Supported() {
		return nil, field.ErrorList{field.Invalid(runtimePath, ref.GroupKind().String(), "unsupported runtime")}, nil
	}
	children := &childClient{client: h.client, snapshots: h.snapshots, job: job}
	snapshot, err := children.readSnapshot(ctx)
	if errors.Is(err, errNameTaken) {
		// The cached snapshot may belong to a deleted job of the same name.
		snapshot, err = children.readSnapshot(ctx, engine.Live())
	}
	if snapshot == nil && err == nil {
		snapshot, err = children.takeSnapshot(ctx, h.config.renderOptions())
	}
	if errors.Is(err, errNoRuntime) || unusableSnapshot(err) {
		return nil, field.ErrorList{field.Invalid(runtimePath, ref.Name, err.Error())}, nil
	} else if err != nil {
		return nil, nil, apierrors.NewInternalError(err)
	}

	result := render.Check(job, snapshot.Runtime, snapshot.Options, h.config.FeatureGates)
	if old == nil {
		errs, err := h.checkPriorityClasses(ctx, result.PriorityClasses)
		return slices.Concat(deprecation(snapshot.Runtime), result.Warnings, children.shadowedEnv(ctx, result.EnvSources)), append(result.Errors, errs...), err
	}
	before := render.Check(old, snapshot.Runtime, snapshot.Options, h.config.FeatureGates)
	errs, err := checkUpdate(ctx, children, old, before.Plan, result.Plan)
	return append(deprecation(snapshot.Runtime), added(result.Warnings, before.Warnings)...), append(added(result.Errors, before.Errors), errs...), err
}

func (h *jobHandler) checkPriorityClasses(ctx context.Context, names []string) (field.ErrorList, error) {
	var errs field.ErrorList
	for _, name := range names {
		if _, err := h.client.GetMetadata(ctx, engine.Ref{Kind: api.PriorityClassKind, Name: name}); apierrors.IsNotFound(err) {
			errs = append(errs, field.Invalid(specPath.Child("templateSpec", "priorityClassName"), name, "the runtime names a PriorityClass that does not exist"))
		} else if err != nil {
			return nil, apierrors.NewInternalError(err)
		}
	}
	return errs, nil
}

// checkUpdate refuses a change that could not be applied to the JobSet. Either plan may be nil.
func checkUpdate(ctx context.Context, c *childClient, old *api.TrainJob, before, after *render.Plan) (field.ErrorList, error) {
	spec, was := c.job.Spec, old.Spec
	var errs field.ErrorList
	// The CRD compares these only where both objects have them.
	for name, changed := range map[string]bool{
		"trainer":               (spec.Trainer == nil) != (was.Trainer == nil),
		"initializer":           (spec.Initializer == nil) != (was.Initializer == nil),
		"activeDeadlineSeconds": (spec.ActiveDeadlineSeconds == nil) != (was.ActiveDeadlineSeconds == nil),
	} {
		if changed {
			errs = append(errs, field.Forbidden(specPath.Child(name), "is immutable: it cannot be added or removed"))
		}
	}
	slices.SortFunc(errs, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) })

	patched := !slices.EqualFunc(spec.RuntimePatches, was.RuntimePatches, samePatch)
	resumed := was.Suspend && !spec.Suspend
	switch {
	case patched && !spec.Suspend && !was.Suspend:
		return append(errs, field.Forbidden(patchesPath, "can change only while the TrainJob is suspended")), nil
	case !patched && !resumed:
		return errs, nil
	}
	var live api.JobSet
	var state api.JobSetState
	raw, err := c.read(ctx, c.jobSetRef(), &live, engine.Live())
	if raw != nil {
		err = api.Decode(raw, &state)
	}
	if err != nil && !errors.Is(err, errNameTaken) && !errors.Is(err, engine.ErrKindNotServed) {
		return nil, apierrors.NewInternalError(err)
	} else if raw == nil {
		return errs, nil
	}

	if patched && slices.ContainsFunc(state.Status.Jobs, func(j api.JobStatus) bool { return j.Active > 0 }) {
		errs = append(errs, field.Forbidden(patchesPath, "cannot change while the JobSet has active jobs"))
	}
	if before == nil || after == nil || len(errs) > 0 {
		return errs, nil
	}
	if path, err := render.ImmutableChange(before, after, &live); err != nil {
		return nil, apierrors.NewInternalError(err)
	} else if path != "" {
		errs = append(errs, field.Forbidden(patchesPath, "would change the JobSet's "+path+
			"; once it exists, only its labels and annotations and its pods' labels, annotations, nodeSelector, tolerations and schedulingGates can change"))
	}
	// If the reconcile missed the suspension, it would leave the running JobSet with its old patches.
	if resumed && !state.Spec.Suspend && old.Status.Outcome() == nil && c.job.ManagedHere() && !after.HasPlacement(&live) {
		errs = append(errs, field.Forbidden(specPath.Child("suspend"), "the JobSet has not been suspended yet and would keep its earlier patches; try again"))
	}
	return errs, nil
}
