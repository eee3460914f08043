package kueue

import (
	"context"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

type priorityRef struct {
	Group string `json:"group"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
}

// priorityClass holds the fields of either a PriorityClass or a WorkloadPriorityClass.
type priorityClass struct {
	metav1.ObjectMeta `json:"metadata"`

	Value         int32 `json:"value"`
	GlobalDefault bool  `json:"globalDefault"`
}

// priorityClass returns the class that the job asks for. The name is empty if it asks for none.
func (j *job) priorityClass() (schema.GroupVersionKind, string) {
	if name := j.GetLabels()[priorityLabel]; name != "" {
		return workloadPriorityKind, name
	}
	if name, _ := j.field(j.kind.priorityClass).(string); name != "" {
		return podPriorityKind, name
	}
	for _, ps := range j.podSets {
		if name := ps.pod.Spec.PriorityClassName; name != "" {
			return podPriorityKind, name
		}
	}
	return podPriorityKind, ""
}

// samePriorityClass ignores the value, which Kueue lets an administrator change on the Workload.
func (w *workload) samePriorityClass(j *job) bool {
	kind, name := j.priorityClass()
	ref := w.Spec.PriorityClassRef
	if ref == nil {
		return name == ""
	}
	return ref.Kind == kind.Kind && (name == "" || ref.Name == name)
}

// priority looks up the job's class, or else the cluster's default. The reference is nil if there is neither.
func (h *handler) priority(ctx context.Context, j *job) (*priorityRef, int32, error) {
	kind, name := j.priorityClass()
	if kind == podPriorityKind {
		h.watchPriorityClasses(ctx)
	}
	var class priorityClass
	var err error
	if name == "" {
		class, err = h.defaultPriorityClass(ctx)
	} else {
		err = h.client.Get(ctx, engine.Ref{Kind: kind, Name: name}, &class)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("looking up the priority: %w", err)
	}
	if class.Name == "" {
		return nil, 0, nil
	}
	return &priorityRef{Group: kind.Group, Kind: kind.Kind, Name: class.Name}, class.Value, nil
}

// defaultPriorityClass takes the lowest of several defaults, as the API server does for pods.
func (h *handler) defaultPriorityClass(ctx context.Context) (lowest priorityClass, _ error) {
	for class, err := range engine.List[priorityClass](ctx, h.client, engine.Query{Kind: podPriorityKind}) {
		if err != nil {
			return lowest, err
		}
		if class.GlobalDefault && (!lowest.GlobalDefault || class.Value < lowest.Value) {
			lowest = *class
		}
	}
	return lowest, nil
}

// watchPriorityClasses caches the PriorityClasses, so that jobs do not each list them to find the default. Without
// permission to watch them, reads go to the server. It asks first, because a Forbidden watch would raise an alert.
func (h *handler) watchPriorityClasses(ctx context.Context) {
	const recheck = 5 * time.Minute
	now, due := time.Now(), h.nextWatchCheck.Load()
	if now.Unix() < due || !h.nextWatchCheck.CompareAndSwap(due, now.Add(recheck).Unix()) {
		return
	}
	var review authorizationv1.SelfSubjectAccessReview
	review.SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"))
	review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "watch", Group: podPriorityKind.Group, Resource: "priorityclasses"}
	const name = "priority-classes"
	var reply authorizationv1.SelfSubjectAccessReview
	err := h.client.Create(ctx, review, engine.WriteOptions{Into: &reply})
	switch {
	case err != nil:
	case reply.Status.Allowed:
		err = h.client.StartWatch(watchconfig.Watch{
			Name: name, APIVersion: podPriorityKind.GroupVersion().String(), Kind: podPriorityKind.Kind, When: "false",
		})
	default:
		h.client.StopWatch(name)
		h.log.InfoContext(ctx, "Each new job reads PriorityClasses from the API server; allow watch on priorityclasses to cache them")
	}
	if err != nil {
		h.log.WarnContext(ctx, "Could not start the watch of PriorityClasses", "error", err)
	}
}
