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
const scanLifetime = time.Second

// suspicion says since when the caches have called for a deletion.
type suspicion struct {
	// versions is the hash of the objects on which that rests.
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
	var known suspicion
	if r.sharesScans() {
		var waited bool
		if known, waited = r.suspect(r.inputVersions + versionsOf(current...)); !waited {
			// Another reconcile follows shortly. By then one scan can serve all the objects that the same event has reached.
			return children.ErrParentChanged
		}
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
	if r.sharesScans() {
		err := r.evaluate(ctx, existing, func() time.Time { return known.since })
		if err != nil || r.inputVersions+versionsOf(current...) == known.versions {
			return err
		}
		// An input has changed unnoticed, and may refer to an object that is newer than the shared scan.
	}
	return r.evaluate(ctx, existing, time.Now)
}

// suspect notes that these versions call for a deletion. waited says that the object's last reconcile called for one too.
func (r *reconciler) suspect(versions uint64) (known suspicion, waited bool) {
	key, uid := r.parent.Ref.Key(), r.parent.Object.GetUID()
	if known, waited = r.suspicions.Get(key, uid); !waited || known.versions != versions {
		known = suspicion{versions, time.Now()}
		r.suspicions.Set(key, uid, known)
	}
	return known, waited
}

// sharesScans reports whether many objects need the same scan to confirm an input.
func (p *program) sharesScans() bool {
	return slices.ContainsFunc(p.nodes, func(n *node) bool {
		return n.input != nil && n.input.annotations != nil && (n.input.selector == nil || n.input.selector.isLiteral())
	})
}

var versionSeed = maphash.MakeSeed()

// versionsOf hashes the resourceVersions of objects. Such hashes can be added, in any order.
func versionsOf(objects ...*unstructured.Unstructured) (sum uint64) {
	for _, obj := range objects {
		sum += maphash.Comparable(versionSeed, [2]string{string(obj.GetUID()), obj.GetResourceVersion()})
	}
	return sum
}

// scan reads the metadata of all that a query could select, unless that has been done since a given time. The server cannot
// select by annotations, and would otherwise send every object whole. No later read from a cache gives anything older.
func (h *handler) scan(ctx context.Context, q engine.Query, since time.Time) error {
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
