package kueue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/watched"
	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/watchconfig"
)

// sweepPeriod bounds the life of a Workload that was both created and orphaned while its watch was disconnected.
const sweepPeriod = 5 * time.Minute

// orphanedBy returns the UID of the job that a Workload without an owner was made for, if that job had this kind and
// name. Deleting a job with orphan propagation, the default for a Job, leaves such a Workload behind. Anyone can set
// labels, so the Workload's name must agree with them.
func orphanedBy(w *metav1.ObjectMeta, job engine.Ref) (types.UID, bool) {
	uid := types.UID(w.Labels[jobUIDLabel])
	if len(w.OwnerReferences) > 0 || uid == "" || w.Labels[jobLabel] != engine.LabelValue(job.Name) {
		return "", false
	}
	hash, ok := strings.CutPrefix(w.Name, strings.ToLower(job.Kind.Kind)+"-"+job.Name+"-")
	adopted := ok && len(hash) == kueueHashLength && strings.Trim(hash, "0123456789abcdef") == ""
	return uid, adopted || w.Name == workloadName(job, uid)
}

// Run implements [engine.Runner]. The events of a Workload without an owner are routed to no job, so Run enqueues the
// job's key. Handle then asks the API server whether the job is gone.
func (h *handler) Run(ctx context.Context) error {
	for first := true; ; first = false {
		var errs []error
		for _, namespace := range h.namespaces {
			errs = append(errs, h.sweep(ctx, namespace))
		}
		if first {
			errs = append(errs, h.findUntracked(ctx))
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
		if !async.Sleep(ctx, sweepPeriod) {
			return nil
		}
	}
}

func (h *handler) sweep(ctx context.Context, namespace string) error {
	for w, err := range h.client.ListMetadata(ctx, engine.Query{Kind: workloadKind, Namespace: namespace, LabelSelector: jobLabel}) {
		if errors.Is(err, engine.ErrKindNotServed) {
			return nil
		} else if err != nil {
			return fmt.Errorf("looking for orphaned Workloads: %w", err)
		}
		for _, k := range h.kinds {
			// The label holds a shortened form of a long job name, but both forms give the same Workload name.
			job := engine.Ref{Kind: k.gvk, Namespace: w.Namespace, Name: w.Labels[jobLabel]}
			if _, ok := orphanedBy(w, job); !ok {
				continue
			}
			// The list may include namespaces that the watch's namespaceSelector leaves out.
			selected, err := h.client.Selected(ctx, engine.Ref{Kind: workloadKind, Namespace: w.Namespace, Name: w.Name})
			if err != nil {
				return err
			}
			if selected {
				h.client.Enqueue(job.Key())
			}
		}
	}
	return nil
}

// watchedNamespaces returns where the watches look for a kind, with "" for everywhere.
func watchedNamespaces(watches []watchconfig.Watch, kind schema.GroupVersionKind) []string {
	return watched.Namespaces(slices.DeleteFunc(slices.Clone(watches), func(w watchconfig.Watch) bool { return w.GroupVersionKind() != kind }))
}
