package template

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
)

// objectPreview describes what one template would do for one object. It is the source of that evaluation.
type objectPreview struct {
	*handlerPreview
	object   *unstructured.Unstructured
	children *children.Preview
	// heldSecret says that the object has values from a Secret, whatever the template does now.
	heldSecret bool
}

func (o *objectPreview) upToDate(_ context.Context, c *desiredChild) (bool, error) {
	if o.files != nil {
		return true, nil
	}
	_, write, err := o.children.Compare(c.asChild(), c.resource, c.live)
	return !write, err
}

func (o *objectPreview) settled(c *desiredChild) bool {
	return o.files == nil && o.children.Settled(refOf(c.object), c.node.child.policy.Method())
}

func (o *objectPreview) add(c Change) {
	c.Handler, c.Object = o.entry.Name, keyOf(o.object).String()
	if c.Target == "" {
		c.Target = c.Object
	}
	o.changes = append(o.changes, c)
}

// run adds an error as a change of its own, so that the other objects are still shown.
func (o *objectPreview) run(ctx context.Context, selected bool) {
	var err error
	o.children, err = children.NewPreview(o.entry, o.digest, o.options, o.object)
	o.heldSecret = o.children.MayHoldSensitive(o.object)
	switch o.object.SetManagedFields(nil); {
	case err != nil:
	case o.children.Paused():
		o.add(Change{Action: Wait, Note: "it is paused"})
	case o.program == nil:
		err = o.addHeldByOtherHandler(ctx, selected)
	default:
		err = o.addTemplate(ctx, selected && !o.children.Descendant())
	}
	if err != nil {
		o.add(Change{Action: Fail, Note: err.Error()})
	}
}

// addHeldByOtherHandler lists what a handler that is not a template has held while it ran on this very spec. What it wants
// cannot be worked out here.
func (o *objectPreview) addHeldByOtherHandler(ctx context.Context, selected bool) error {
	if !selected && o.children.FinalizeHeld() {
		o.add(Change{Action: Hold, Note: "no longer selected, so a finalize hook would be called"})
	}
	for _, ref := range o.children.Dropped() {
		live, err := o.server.child(ctx, ref)
		if err != nil {
			return fmt.Errorf("%s: %w", ref, err)
		}
		if live != nil {
			o.addFate(live)
		}
	}
	return nil
}

func (o *objectPreview) addFate(live *unstructured.Unstructured) {
	actions := map[children.Fate]Action{children.Held: Hold, children.Retained: Retain, children.Released: Release, children.Deleted: Prune}
	if action := actions[o.children.Fate(live)]; action != "" && o.children.Owns(live) && live.GetDeletionTimestamp() == nil {
		o.add(Change{Action: action, Target: keyOf(live).String()})
	}
}

func (o *objectPreview) addTemplate(ctx context.Context, selected bool) error {
	existing, err := o.children.Children(func(ref engine.Ref) (*unstructured.Unstructured, error) {
		if o.files != nil {
			return nil, nil //nolint:nilnil // Files are not compared.
		}
		if i := slices.IndexFunc(o.childKinds, func(k schema.GroupVersionKind) bool { return k.GroupKind() == ref.Kind.GroupKind() }); i >= 0 {
			ref.Kind = o.childKinds[i]
		}
		return o.server.child(ctx, ref)
	})
	r := &result{}
	if err == nil && selected {
		e := &evaluation{program: o.program, source: o, object: o.object, existing: existing, lookAhead: true}
		if o.files != nil {
			e.existing, e.standIns = o.files.made, o.files.byKey
		}
		r, err = e.run(ctx)
	}
	if err != nil {
		return err
	}
	if r.due && o.entry.Confirms(o.digest) {
		o.add(Change{Action: Delete, At: r.deleteAt.UTC()})
		return nil
	}
	if r.patch != nil {
		o.add(Change{Action: Patch, Fields: differences(o.patch, r.patch, o.object, o.heldSecret)})
	}
	for _, c := range r.desired {
		if err := o.addChild(ctx, c); err != nil {
			if errors.Is(err, children.ErrInvalid) {
				r.undecided = append(r.undecided, c.node.name)
			}
			o.add(Change{Action: Fail, Target: keyOf(c.object).String(), Note: fmt.Sprintf("%s: %v", c.node.at(), err)})
		}
	}
	for _, role := range r.undecided {
		o.children.Undecided(role)
	}
	if !r.unknown {
		for _, live := range r.undesired(existing) {
			o.addFate(live)
		}
	}
	if fields := statusDifferences(o.status, o.object, r.status, o.heldSecret); len(fields) > 0 {
		o.add(Change{Action: SetStatus, Fields: fields})
	}
	if r.due {
		o.add(Change{Action: Hold, At: r.deleteAt.UTC()})
	} else if r.deleteAt != nil {
		o.add(Change{Action: Schedule, At: r.deleteAt.UTC()})
	}
	for _, w := range r.waits {
		action := Fail
		if w.severity == notReady {
			action = Wait
		}
		o.add(Change{Action: action, Note: w.String()})
	}
	return nil
}

func (o *objectPreview) addChild(ctx context.Context, c *desiredChild) (err error) {
	live := c.live
	if o.files != nil {
		live = nil
	} else if live == nil {
		// The name may be taken, by an object that would be adopted or by someone else's.
		if live, err = o.server.child(ctx, refOf(c.object)); err != nil {
			return err
		}
	}
	body, write, err := o.children.Compare(c.asChild(), c.resource, live)
	if !write {
		return err
	}
	change := Change{Action: Update, Target: keyOf(body).String()}
	if c.after != nil {
		change.Note = "after " + c.after.at.String() + " is ready"
	}
	if live == nil {
		change.Action, change.Body = Create, hidden(c.node.child.object, body, body.Object)
	} else {
		heldSecret := o.children.MayHoldSensitive(live)
		change.Fields = append(differences(c.node.child.object, body.Object, live, heldSecret), removals(o.entry.StoredName(), body, live, heldSecret)...)
		if c.policy().Method() == children.Recreate {
			change.Action = Recreate
		}
	}
	o.add(change)
	return nil
}
