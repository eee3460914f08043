package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/watchconfig"
)

// Leftover is a parent that has the inventory or the finalizer of a handler which has been renamed or removed. That handler must
// not be running. Each method can be called again after an interruption, on the result of a new search.
type Leftover struct {
	Parent   engine.Key
	Children []LeftoverChild

	parent *offlineParent
	// line is the successor's confirm line, which was written without these children in view.
	line string
}

// LeftoverChild is an existing child of a [Leftover].
type LeftoverChild struct {
	engine.Key
	// Stays says that [Leftover.Release] does not prune it, because it has the keep annotation or holds data.
	Stays bool
}

// FindLeftovers lists the parents of a handler, sorted. It writes nothing. With a successor it searches the kinds that the spec's
// watches feed to that handler, and otherwise every kind. It calls warn for each kind or parent that it cannot read.
func FindLeftovers(ctx context.Context, config *rest.Config, handler string, spec *watchconfig.Spec, successor string, warn func(error)) ([]Leftover, error) {
	cluster, err := connect(config, namespacesOf(spec), warn)
	if err != nil {
		return nil, err
	}
	name, found := handlerName(handler), map[engine.Key]Leftover{}
	var line string
	for _, h := range spec.Instances() {
		if h.StoredName() == successor && h.Confirm != watchconfig.ConfirmAlways {
			line = h.Confirm
		}
	}
	visit := func(resource kinds.Resource, meta metav1.Object) {
		if annotation(meta, name.inventoryKey()) == "" && !slices.Contains(meta.GetFinalizers(), name.finalizer()) {
			return
		}
		p, err := cluster.parent(name, resource, meta)
		l := Leftover{Parent: p.ref.Key(), parent: p, line: line}
		if err == nil {
			err = p.eachChild(ctx, handlerName(successor), func(e entry, live *metav1.PartialObjectMetadata) error {
				l.Children = append(l.Children, LeftoverChild{e.ref().Key(), stays(e, live)})
				return nil
			})
		}
		if err != nil {
			warn(fmt.Errorf("%s: %w", p.ref, err))
		} else {
			found[l.Parent] = l
		}
	}
	if successor == "" {
		err = cluster.search(ctx, "", visit)
	}
	inSpec := specNames(spec)
	for _, w := range spec.Watches {
		if w.Owner != nil || !slices.Contains(w.Handlers, inSpec[successor]) {
			continue
		}
		if resource, err := cluster.Kinds.Resolve(ctx, w.GroupVersionKind()); err != nil {
			warn(fmt.Errorf("watch %s: %w", w.Name, err))
		} else {
			cluster.searchKind(ctx, resource, "", visit)
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b Leftover) int { return cmp.Compare(a.Parent.String(), b.Parent.String()) }), err
}

// specNames maps the stored name of each handler to its name in the spec.
func specNames(spec *watchconfig.Spec) map[string]string {
	names := map[string]string{}
	for _, h := range spec.Instances() {
		names[h.StoredName()] = h.Name
	}
	return names
}

func stays(e entry, live metav1.Object) bool { return kept(live) || HoldsData(e.GroupKind) }

// eachChild reads the parent's children in the order of their removal. That includes those which an interrupted run has given
// to a successor. After a conflict it reads the child and calls visit again.
func (p *offlineParent) eachChild(ctx context.Context, successor handlerName, visit func(entry, *metav1.PartialObjectMetadata) error) error {
	renamed := *p.owner
	renamed.handler = cmp.Or(successor, p.handler)
	var errs []error
	for _, e := range p.inventory.inRemovalOrder() {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			live, err := p.child(e).Get(ctx, e.name, metav1.GetOptions{})
			if err != nil || !p.owns(e.id, live) && !renamed.owns(e.id, live) {
				return err
			}
			return visit(e, live)
		})
		if err != nil && !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("%s: %w", e.id, err))
		}
	}
	return errors.Join(errs...)
}

// Rename gives the children, their fields and the finalizer to the handler's successor, which may be running. It changes only
// metadata.
func (l Leftover) Rename(ctx context.Context, successor string) error {
	p, to := l.parent, handlerName(successor)
	if p.meta.GetDeletionTimestamp() != nil {
		return errors.New(`it is being deleted, so it cannot get a new finalizer; run "watchwright release --prune" for it`)
	}
	err := p.eachChild(ctx, to, func(e entry, live *metav1.PartialObjectMetadata) error {
		if live.Labels[handlerLabel] == successor {
			return nil
		}
		for i, fields := range live.ManagedFields {
			if fields.Manager == p.handler.fieldManager() {
				live.ManagedFields[i].Manager = to.fieldManager()
			}
		}
		return patchOffline(ctx, p.child(e), live, map[string]any{"labels": map[string]string{handlerLabel: successor}, "managedFields": live.ManagedFields})
	})
	if err == nil {
		err = p.dropWitness(ctx)
	}
	if err != nil {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		now, err := p.reread(ctx, to)
		if err != nil {
			return err
		}
		for child, e := range p.inventory {
			// Until now the successor has taken the old handler's Namespaces for someone else's.
			if theirs, recorded := now.inventory[child]; !recorded || theirs.uid == shared || theirs.uid == pending {
				now.inventory[child] = e
			}
			if l.line != "" {
				now.voidLines = labels.Merge(now.voidLines, labels.Set{e.wantedUnder: l.line})
			}
		}
		now.selectedUnder = cmp.Or(now.selectedUnder, p.selectedUnder)
		both := finalizers{own: to.finalizer(), inherited: p.handler.finalizer()}
		return now.store(ctx, both, slices.ContainsFunc(now.meta.GetFinalizers(), both.has), p.handler.inventoryKey())
	})
}

// Release removes the children's marks, so that they outlive the parent, or with prune deletes those that need not stay. It then
// removes the inventory and the finalizer from the parent. It fails if a child must wait for one of a later stage to go.
func (l Leftover) Release(ctx context.Context, prune bool) error {
	p := l.parent
	var terminating *entry
	err := p.eachChild(ctx, "", func(e entry, live *metav1.PartialObjectMetadata) error {
		if !prune || stays(e, live) {
			return patchOffline(ctx, p.child(e), live, p.withoutMarks(live))
		}
		if terminating != nil && p.inventory.stage(e) < p.inventory.stage(*terminating) {
			return fmt.Errorf("it stays until %s is gone, whose finalizer it may have to remove; run the command again then", terminating.id)
		}
		if len(live.Finalizers) > 0 {
			terminating = &e
		}
		return p.child(e).Delete(ctx, e.name, metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{UID: &live.UID, ResourceVersion: &live.ResourceVersion},
			PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
	})
	if err == nil {
		err = p.dropWitness(ctx)
	}
	if err != nil {
		return err
	}
	return engine.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		now, err := p.reread(ctx, p.handler)
		if err != nil {
			return err
		}
		return patchOffline(ctx, p.self(), now.meta, map[string]any{
			"annotations": removals([]string{p.handler.inventoryKey()}),
			"finalizers":  finalizers{own: p.handler.finalizer()}.wanted(now.meta, false),
		})
	}))
}
