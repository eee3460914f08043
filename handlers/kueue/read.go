package kueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
)

// state holds everything that decides the next write.
type state struct {
	// job is nil if it is gone or being deleted.
	job *job
	// workload is the job's one Workload, or nil.
	workload *workload
	// stale holds duplicates, and the Workloads of an earlier job with the same name and a different UID.
	stale []*workload
}

// read asks the API server only if the caches suggest that a write is due. The two caches lag by different amounts, so
// they cannot be trusted to choose the write.
func (h *handler) read(ctx context.Context, k *kind, ref engine.Ref) (state, error) {
	s, err := h.readCached(ctx, k, ref)
	if err == nil && s.checkOurs() == nil && (h.next(s) != nil || s.lacksWorkload()) {
		s, err = h.readLive(ctx, k, ref, s)
	}
	return s, cmp.Or(err, s.checkOurs())
}

// readCached finds the job's Workloads by jobLabel, which the cache indexes.
func (h *handler) readCached(ctx context.Context, k *kind, ref engine.Ref) (state, error) {
	j, err := h.getJob(ctx, k, ref)
	if err != nil {
		return state{}, err
	}
	found, err := h.listWorkloads(ctx, ref.Namespace, jobLabel+"="+engine.LabelValue(ref.Name))
	return newState(ref, j, found), err
}

// readLive reads the same objects from the API server. If that leaves the job without a Workload, it looks for one
// without jobLabel: someone may have removed the label, or Kueue's own integration may have made the Workload.
func (h *handler) readLive(ctx context.Context, k *kind, ref engine.Ref, cached state) (state, error) {
	j, err := h.getJob(ctx, k, ref, engine.Live())
	if err != nil {
		return state{}, err
	}
	var names []string
	for _, w := range append(cached.stale, cached.workload) {
		if w != nil {
			names = append(names, w.Name)
		}
	}
	found, err := h.getWorkloads(ctx, ref.Namespace, names)
	if s := newState(ref, j, found); err != nil || !s.lacksWorkload() {
		return s, err
	}
	more, err := h.getWorkloads(ctx, ref.Namespace, append(kueueWorkloadNames(ref, j.GetUID()), j.workloadName()))
	if s := newState(ref, j, append(found, more...)); err != nil || !s.lacksWorkload() || !j.mayHaveWorkloadOfAnyName() {
		return s, err
	}
	more, err = h.listWorkloads(ctx, ref.Namespace, jobUIDLabel+"="+string(j.GetUID()), engine.Live())
	return newState(ref, j, append(found, more...)), err
}

// mayHaveWorkloadOfAnyName reports whether the job is worth a live list, for which the server reads every Workload in
// the namespace. A new job is not. A job that someone has started is, because missing its Workload would stop it.
func (j *job) mayHaveWorkloadOfAnyName() bool {
	started := !j.suspended && j.GetGeneration() != 1 || j.hasPodSetLabel()
	return started || j.GetLabels()["kueue.x-k8s.io/prebuilt-workload-name"] != "" || j.GetAnnotations()["kueue.x-k8s.io/elastic-job"] != ""
}

func (s state) lacksWorkload() bool {
	j := s.job
	return s.workload == nil && j != nil && (j.needsRestore() || j.queue() != "" && !j.unselected && j.ancestor == nil)
}

// newState classifies Workloads by their controller reference, because anyone can set the labels that found them.
func newState(ref engine.Ref, j *job, found []*workload) state {
	s := state{job: j}
	var own []*workload
	for _, w := range found {
		owner := metav1.GetControllerOfNoCopy(w)
		switch {
		case owner == nil:
			if uid, ok := orphanedBy(&w.ObjectMeta, ref); ok && (j == nil || uid != j.GetUID()) {
				s.stale = append(s.stale, w)
			}
		case owner.Name != ref.Name,
			schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() != ref.Kind.GroupKind():
		case j != nil && owner.UID == j.GetUID():
			own = append(own, w)
		default:
			s.stale = append(s.stale, w)
		}
	}
	if own == nil {
		return s
	}
	// Among duplicates, prefer one that the job may be running under, and then the one with this handler's name.
	rank := func(w *workload) (n int) {
		if w.whyCannotRun(j) == "" && (!j.suspended || w.matches(j)) {
			n += 2
		}
		if w.Name == j.workloadName() {
			n++
		}
		return n
	}
	slices.SortStableFunc(own, func(a, b *workload) int { return rank(b) - rank(a) })
	s.workload, s.stale = own[0], append(s.stale, own[1:]...)
	return s
}

func (h *handler) getJob(ctx context.Context, k *kind, ref engine.Ref, opts ...engine.ReadOption) (*job, error) {
	j := &job{Unstructured: &unstructured.Unstructured{}, kind: k}
	err := h.client.Get(ctx, ref, j.Unstructured, opts...)
	if err != nil || j.GetDeletionTimestamp() != nil {
		return nil, engine.IgnoreNotFound(err)
	}
	if j.queue() != "" {
		selected, err := h.client.Selected(ctx, ref)
		if err != nil {
			return nil, err
		}
		j.unselected = !selected
	}
	if err := errors.Join(j.readSpec(), j.readStatus()); err != nil {
		if j.unselected {
			return nil, errNotOurs
		}
		return nil, &unreadableError{err, j}
	}
	// The annotations do not show that the job was started here, because its operator may have copied them from its owner.
	if j.queue() != "" && !j.unselected && !j.finished && j.addedByStart == nil {
		if j.ancestor, err = h.findAncestor(ctx, ref.Namespace, j, opts...); err != nil {
			return nil, err
		}
	}
	return j, nil
}

func (h *handler) listWorkloads(ctx context.Context, namespace, selector string, opts ...engine.ReadOption) ([]*workload, error) {
	var found []*workload
	for w, err := range engine.List[workload](ctx, h.client, engine.Query{Kind: workloadKind, Namespace: namespace, LabelSelector: selector}, opts...) {
		if err != nil {
			return nil, fmt.Errorf("listing Workloads: %w", err)
		}
		found = append(found, w)
	}
	return found, nil
}

// getWorkloads reads Workloads from the server, and leaves out those that do not exist.
func (h *handler) getWorkloads(ctx context.Context, namespace string, names []string) (found []*workload, _ error) {
	for _, name := range names {
		w, err := engine.Get[workload](ctx, h.client, engine.Ref{Kind: workloadKind, Namespace: namespace, Name: name}, engine.Live())
		if err == nil {
			found = append(found, w)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return found, nil
}
