package engine

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/access"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/kinds"
)

// A version is former if the running one has dropped one of its handlers, or a kind or a namespace of one. The parents there lose
// their finalizers at once, because nothing would remove those any more. The rest is released only with the whole spec, so that
// until then the edit can be undone, or the children be given to a renamed handler.

// maxFormerBytes keeps the former versions in a status well below the size limit of an object.
const maxFormerBytes = 2 * maxWatchSpecBytes

// reach is a place where a [Releaser] finds parents. The namespace is empty for all.
type reach struct {
	// handler is the stored name.
	handler   string
	kind      schema.GroupVersionKind
	namespace string
}

func (b *build) reach() (all []reach) {
	for _, in := range releasers(b.instances) {
		for _, w := range *in.inputs.watches.Load() {
			for _, namespace := range access.OrAll(w.Namespaces) {
				if w.Owner == nil {
					all = append(all, reach{in.inputs.entry.StoredName(), w.GroupVersionKind(), namespace})
				}
			}
		}
	}
	return all
}

func (v version) lacks(r reach) bool {
	return !slices.ContainsFunc(v.reach, func(own reach) bool {
		return own.handler == r.handler && own.kind.GroupKind() == r.kind.GroupKind() && (own.namespace == "" || own.namespace == r.namespace)
	})
}

// findFormer adds to the versions that this process has run those that only the status knows, and keeps the former ones.
func (t *tenant) findFormer(ctx context.Context) error {
	for _, document := range append(slices.Clone(t.object.Status.Former), t.object.Status.LastGood) {
		if document == "" || document == t.running.document || slices.ContainsFunc(t.former, func(v version) bool { return v.document == document }) {
			continue
		}
		if c, err := t.compile(ctx, []byte(document)); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			t.log.Warn(`an earlier version is refused, so what it stored stays; "watchwright release" takes the name in a child's handler label`, "error", err)
		} else {
			t.former = append(t.former, version{document: document, reach: c.build.reach()})
		}
	}
	t.former = slices.DeleteFunc(t.former, func(v version) bool { return !slices.ContainsFunc(v.reach, t.running.lacks) })
	return nil
}

// formerDocuments returns as many of the latest former versions as a status has room for.
func (t *tenant) formerDocuments() (documents []string) {
	room := maxFormerBytes
	for _, v := range slices.Backward(t.former) {
		if room -= len(v.document); room >= 0 {
			documents = slices.Insert(documents, 0, v.document)
		}
	}
	return documents
}

// freeFormerParents does its work once for each version in each term.
func (t *tenant) freeFormerParents(ctx, term context.Context) error {
	x := t.executor.Load()
	if x == nil || t.freedIn == term {
		return nil
	}
	if err := t.findFormer(ctx); err != nil {
		return err
	}
	if len(t.former) > 0 {
		x.awaitReconciles() // One of the last version could still add a finalizer.
	}
	var errs []error
	for _, v := range t.former {
		for _, r := range v.reach {
			if !t.running.lacks(r) {
				continue
			}
			switch err := freeParents(ctx, x.conn, r, t.running); {
			case apierrors.IsForbidden(err):
				t.log.Warn(`the account may not remove the finalizers that an edit has left; "watchwright release" can`, "name", r.handler, "error", err)
			case !errors.Is(err, kinds.ErrNotServed):
				errs = append(errs, err)
			}
		}
	}
	err := errors.Join(errs...)
	if err == nil {
		t.former, t.freedIn = t.former[len(t.former)-len(t.formerDocuments()):], term
	}
	return err
}

// freeParents removes a handler's finalizer from the parents that the staying version does not reach.
func freeParents(ctx context.Context, conn *connection.Connection, r reach, staying version) error {
	if r.namespace != "" {
		return nil // Parents in a listed namespace get no finalizer.
	}
	resource, err := conn.Kinds.Resolve(ctx, r.kind)
	if err != nil {
		return err
	}
	_, err = conn.Scan(ctx, cache.Selection{Resource: resource, Namespace: r.namespace, MetadataOnly: true}, cache.ScanPage, func(obj runtime.Object) error {
		parent, err := meta.Accessor(obj)
		if err != nil || !staying.lacks(reach{r.handler, r.kind, parent.GetNamespace()}) {
			return err
		}
		others := slices.DeleteFunc(slices.Clone(parent.GetFinalizers()), func(f string) bool { return strings.HasSuffix(f, "/"+r.handler) })
		if len(others) == len(parent.GetFinalizers()) {
			return nil
		}
		ref := Ref{Kind: r.kind, Namespace: parent.GetNamespace(), Name: parent.GetName()}
		return IgnoreNotFound(writeAs(ctx, conn, ref, "", types.MergePatchType, newFinalizerPatch(parent, others)))
	})
	return err
}
