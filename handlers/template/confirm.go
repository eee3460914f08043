package template

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
)

// scanLifetime is how long a scan for an annotationSelector may confirm the deletions of other objects.
const scanLifetime = 5 * time.Second

// suspicion says since when the caches have called for a deletion.
type suspicion struct {
	// versions is a hash of the resourceVersions on which that rests.
	versions uint64
	since    time.Time
}

// confirm works r.latest out again from the server, because it deletes something and a cache may be behind.
func (r *reconciler) confirm(ctx context.Context, existing []*unstructured.Unstructured) error {
	current := []*unstructured.Unstructured{r.parent.Object}
	for _, live := range existing {
		if slices.ContainsFunc(r.nodes, func(n *node) bool { return n.child != nil && n.child.awaited && n.made(live) }) {
			current = append(current, live)
		}
	}
	since, proceed := r.suspect(current)
	if !proceed {
		return children.ErrParentChanged // That brings another reconcile shortly, and no report.
	}
	for _, obj := range current {
		live, err := r.client.GetMetadata(ctx, refOf(obj), engine.Live())
		if apierrors.IsNotFound(err) || err == nil && live.ResourceVersion != obj.GetResourceVersion() {
			return children.ErrParentChanged
		} else if err != nil {
			return err
		}
	}
	// The caches now know of the live version, so this does not answer for an older one.
	if selected, err := r.client.Selected(ctx, r.parent.Ref); err != nil {
		return err
	} else if !selected {
		return children.ErrParentChanged
	}
	return r.evaluate(ctx, existing, since)
}

// suspect returns the time after which a read from the server confirms r.latest. If that takes a shared scan, it first lets the other
// objects have their turn, so that one scan serves all those that the same event has reached.
func (r *reconciler) suspect(current []*unstructured.Unstructured) (since time.Time, proceed bool) {
	if !slices.ContainsFunc(r.nodes, (*node).sharesScans) {
		return time.Now(), true
	}
	for _, obj := range current {
		r.noteVersion(obj)
	}
	key, uid := r.parent.Ref.Key(), r.parent.Object.GetUID()
	known, waited := r.suspicions.Get(key, uid)
	if !waited || known.versions != r.versions {
		known = suspicion{r.versions, time.Now()}
		r.suspicions.Set(key, uid, known)
	}
	return known.since, waited
}

// sharesScans reports whether many objects need the same scan to confirm this node.
func (n *node) sharesScans() bool {
	return n.input != nil && n.input.annotations != nil && (n.input.selector == nil || n.input.selector.isLiteral())
}

// noteVersion adds an object to r.versions. The order does not matter.
func (r *reconciler) noteVersion(obj *unstructured.Unstructured) {
	r.versions += maphash.Comparable(versionSeed, [2]string{string(obj.GetUID()), obj.GetResourceVersion()})
}

var versionSeed = maphash.MakeSeed()

// catchUp reads the metadata of all that a query could select, unless that has been done since a given time. The server cannot
// select by annotations, and would otherwise send every object whole. No later read from a cache gives anything older.
func (h *handler) catchUp(ctx context.Context, q engine.Query, since time.Time) error {
	_, err := h.scans.Since(q, since, scanLifetime, func() (_ struct{}, err error) {
		for _, err = range h.client.ListMetadata(ctx, q, engine.Live()) {
			if err != nil {
				break
			}
		}
		return struct{}{}, err
	})
	return err
}
