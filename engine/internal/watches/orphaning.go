package watches

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache"
)

// noteOrphaning remembers that an object is being deleted with --cascade=orphan. The only sign of that is a finalizer which
// the garbage collector removes at once, so a reconcile would usually come too late to see it. Standbys take note too.
func (w *watch) noteOrphaning(e cache.Event) {
	if len(w.Handlers) == 0 || w.Owner != nil {
		return
	}
	if e.Old != nil && e.Old.Deleting() && (e.New == nil || e.New.UID() != e.Old.UID()) {
		w.orphaning.Delete(e.Old.UID())
	}
	if BeginsOrphaning(e) {
		w.orphaning.Store(e.New.UID(), nil)
	}
}

// BeginsOrphaning reports whether an event is the first to show that its object is being deleted with --cascade=orphan.
func BeginsOrphaning(e cache.Event) bool {
	if e.New == nil || !e.New.Deleting() || e.Old != nil && e.Old.Deleting() {
		return false
	}
	meta, err := e.New.Metadata()
	return err == nil && slices.Contains(meta.Finalizers, metav1.FinalizerOrphanDependents)
}

// Orphaning reports whether a watch that feeds a handler has seen that an object is being deleted with --cascade=orphan.
func (s *Set) Orphaning(handler string, uid types.UID) bool {
	return slices.ContainsFunc(s.feeding(handler), func(w *watch) bool {
		_, seen := w.orphaning.Load(uid)
		return seen
	})
}
