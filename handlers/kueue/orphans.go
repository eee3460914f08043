package kueue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

// sweepPeriod is for a Workload that was both created and orphaned during a gap in its watch.
const sweepPeriod = 5 * time.Minute

// orphanedBy returns the UID of the job that an ownerless Workload was made for, if that job had this
// kind and name. Deleting a job with orphan propagation, a Job's default, leaves such a Workload behind.
// Labels can be put on any Workload, so its name must agree with them.
func orphanedBy(w *metav1.ObjectMeta, job engine.Ref) (types.UID, bool) {
	uid := types.UID(w.Labels[jobUIDLabel])
	if len(w.OwnerReferences) > 0 || uid == "" || w.Labels[jobLabel] != engine.LabelValue(job.Name) {
		return "", false
	}
	hash, ok := strings.CutPrefix(w.Name, strings.ToLower(job.Kind.Kind)+"-"+job.Name+"-")
	adopted := ok && len(hash) == kueueHashLength && strings.Trim(hash, "0123456789abcdef") == ""
	return uid, adopted || w.Name == workloadName(job, uid)
}

// Run implements [engine.Runner]. No event leads from an ownerless Workload to its job, so it queues
// the job's key, and Handle asks the server whether the job is gone.
func (h *handler) Run(ctx context.Context) error {
	for {
		var errs []error
		for _, namespace := range h.namespaces {
			errs = append(errs, h.sweep(ctx, namespace))
		}
		if err := errors.Join(errs...); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(sweepPeriod):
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
			// The label stands in for a name that is too long for it: both give the same Workload name.
			job := engine.Ref{Kind: k.gvk, Namespace: w.Namespace, Name: w.Labels[jobLabel]}
			if _, ok := orphanedBy(w, job); !ok {
				continue
			}
			// The list knows nothing of a watch's namespace selector.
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

// workloadNamespaces returns where the watches look for Workloads, with "" for everywhere.
func workloadNamespaces(watches []watchconfig.Watch) (namespaces []string) {
	for _, w := range watches {
		if w.GroupVersionKind() != workloadKind {
			continue
		}
		if len(w.Namespaces) == 0 {
			return []string{metav1.NamespaceAll}
		}
		namespaces = append(namespaces, w.Namespaces...)
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}
