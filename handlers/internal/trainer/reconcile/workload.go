package reconcile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/handlers/internal/trainer/render"
	"github.com/watchwright/watchwright/watchconfig"
)

// workloadKinds are in the order of deletion.
var workloadKinds = []schema.GroupVersionKind{api.WorkloadGroupKind, api.WorkloadKind}

// checkWorkloadWatches refuses a spec with which a deleted PodGroup would go unnoticed, and its Pods unscheduled.
func checkWorkloadWatches(watches []watchconfig.Watch) error {
	for _, kind := range workloadKinds {
		if !slices.ContainsFunc(watches, func(w watchconfig.Watch) bool { return w.GroupVersionKind() == kind }) {
			return fmt.Errorf("needs a watch of %s in %s that feeds this handler, as in deploy/overlays/trainer-workloads/spec.yaml", kind.Kind, kind.GroupVersion())
		}
	}
	return nil
}

// ensureWorkload creates the Workload and the PodGroups that are missing. They are never updated: most of their fields
// are immutable, and none follows from anything that can change in a job.
func (r *jobReconcile) ensureWorkload(ctx context.Context) error {
	names := r.state.needs.workload
	// With its gate off, Trainer ignores spec.scheduling, so a JobSet of its making may name no PodGroup.
	if len(names) == 0 || r.job.Spec.Suspend || r.jobSetJSON != nil && !bytes.Contains(r.jobSetJSON, []byte(`"schedulingGroup"`)) {
		return nil
	}
	if !r.h.config.FeatureGates.Workloads {
		if r.jobSet != nil && !r.jobSet.Spec.Suspend {
			return nil
		}
		return invalidError{errors.New("the runtime's spec.scheduling " + render.WorkloadsOff)}
	}
	for i, name := range names {
		ref := r.ref(api.WorkloadGroupKind, name)
		if i == 0 {
			ref.Kind = api.WorkloadKind
		}
		// One that is still being deleted after a suspension is created again once it is gone. Pods wait for it.
		if found, err := r.findAndLabel(ctx, ref); err != nil {
			return err
		} else if found != nil {
			continue
		}
		plan, set, err := r.planAndJobSet(ctx)
		if err != nil {
			return err
		}
		objects := plan.Workload(set)
		if len(objects) != len(names) || objects[i].GetName() != name {
			return r.retryWithLiveReads() // The snapshot has just been edited.
		}
		if _, err := r.create(ctx, ref, objects[i]); err != nil {
			return err
		}
	}
	return nil
}

// deleteWorkload deletes the Workload and the PodGroups of a suspended or finished job, since a PodGroup holds on to
// its resource claims. It needs no snapshot.
func (r *jobReconcile) deleteWorkload(ctx context.Context) error {
	finished := r.status.Outcome() != nil
	possible := r.h.config.FeatureGates.Workloads && (len(r.state.needs.workload) > 0 || r.state.snapshot == "")
	if !possible || !finished && !r.job.Spec.Suspend {
		return nil
	}
	for _, kind := range workloadKinds {
		for found, err := range r.client.ListMetadata(ctx, engine.Query{Kind: kind, Namespace: r.job.Namespace, LabelSelector: api.NameLabel + "=" + r.job.Name}) {
			if errors.Is(err, engine.ErrKindNotServed) {
				return nil
			}
			if err == nil && metav1.IsControlledBy(found, r.job) {
				err = r.release(ctx, r.ref(kind, found.Name), found)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
