package template

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/related"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/watchconfig"
)

// Action is what a [Change] does.
type Action string

// What is done to a child, and what is done to the watched object.
const (
	Create   Action = "create"
	Update   Action = "change"
	Recreate Action = "recreate"
	Prune    Action = "prune"
	// Release is for a child that is no longer wanted but has the keep annotation.
	Release Action = "release"

	Patch     Action = "patch"
	SetStatus Action = "status"
	Delete    Action = "delete"
	// Schedule is a deletion that is not due yet.
	Schedule Action = "schedule"

	// Wait and Fail change nothing. The first ends by itself.
	Wait Action = "wait"
	Fail Action = "error"
)

// Change is one thing that a template would do. It holds no value of a Secret, nor one that is worked out from a Secret's.
type Change struct {
	Handler string `json:"handler"`
	// Object names the watched object, and Target the object that is written.
	Object string `json:"object"`
	Action Action `json:"action"`
	Target string `json:"target"`
	// Body is the object to create.
	Body   map[string]any `json:"body,omitempty"`
	Fields []FieldChange  `json:"fields,omitempty"`
	// At is the time of a deletion.
	At time.Time `json:"at,omitzero"`
	// Note says what must happen first, or what is wrong.
	Note string `json:"note,omitempty"`
}

// objects is a cluster, or the files that stand for one.
type objects interface {
	describe(ctx context.Context, kind schema.GroupVersionKind) (engine.Resource, error)
	each(ctx context.Context, q engine.Query, visit func(*unstructured.Unstructured) error) error
	// child returns nil for an object that does not exist.
	child(ctx context.Context, ref engine.Ref) (*unstructured.Unstructured, error)
}

// previewer describes what the templates of a spec would do.
type previewer struct {
	objects
	// files is nil for a cluster. Files are not compared: every child counts as new.
	files   *files
	inputs  map[engine.Query][]json.RawMessage
	changes []Change
}

func (v *previewer) run(ctx context.Context, spec *watchconfig.Spec, handlerType string) ([]Change, error) {
	v.inputs, v.changes = map[engine.Query][]json.RawMessage{}, []Change{}
	for _, entry := range spec.Instances() {
		if entry.Type != handlerType {
			continue
		}
		feeding := slices.DeleteFunc(parentWatches(spec.Watches), func(w watchconfig.Watch) bool { return !slices.Contains(w.Handlers, entry.Name) })
		p, err := compile(entry, feeding)
		if err != nil {
			return nil, err
		}
		seen := sets.New[engine.Key]()
		for _, w := range feeding {
			err := v.eachSelected(ctx, w, func(obj *unstructured.Unstructured) error {
				if seen.Has(keyOf(obj)) || obj.GetDeletionTimestamp() != nil {
					return nil
				}
				seen.Insert(keyOf(obj))
				return (&objectPreview{previewer: v, program: p, handler: entry.Name, object: obj}).run(ctx)
			})
			if err != nil && (!w.Optional || !errors.Is(err, engine.ErrKindNotServed)) {
				return nil, fmt.Errorf("watch %s: %w", w.Name, err)
			}
		}
	}
	return v.changes, nil
}

// eachSelected visits the objects that a watch selects.
func (v *previewer) eachSelected(ctx context.Context, w watchconfig.Watch, visit func(*unstructured.Unstructured) error) error {
	annotated, err := labels.Parse(w.AnnotationSelector)
	if err != nil {
		return err
	}
	namespaces := slices.Clone(w.Namespaces)
	if w.NamespaceSelector != "" {
		err = v.each(ctx, engine.Query{Kind: wellknown.Namespace, LabelSelector: w.NamespaceSelector}, func(namespace *unstructured.Unstructured) error {
			namespaces = append(namespaces, namespace.GetName())
			return nil
		})
	} else if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	// The list is read to its end first. Its continue token could expire while the objects are being worked on.
	var selected []*unstructured.Unstructured
	for i := 0; err == nil && i < len(namespaces); i++ {
		q := engine.Query{Kind: w.GroupVersionKind(), Namespace: namespaces[i], LabelSelector: w.LabelSelector, FieldSelector: w.FieldSelector}
		err = v.each(ctx, q, func(obj *unstructured.Unstructured) error {
			if annotated.Matches(labels.Set(obj.GetAnnotations())) {
				selected = append(selected, obj)
			}
			return nil
		})
	}
	for i := 0; err == nil && i < len(selected); i++ {
		err = visit(selected[i])
	}
	return err
}

// objectPreview describes what one template would do for one object. It is the source of that evaluation.
type objectPreview struct {
	*previewer
	*program
	handler  string
	object   *unstructured.Unstructured
	children *children.Preview
}

func (o *objectPreview) saw(*unstructured.Unstructured) {}

func (o *objectPreview) list(ctx context.Context, _ *input, s related.Selection, _ engine.Resource) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		found, known := o.inputs[s.Query()]
		if !known {
			err := o.each(ctx, s.Query(), func(obj *unstructured.Unstructured) error {
				data, err := json.Marshal(obj.Object)
				found = append(found, data)
				return err
			})
			if err != nil {
				yield(nil, err)
				return
			}
			o.inputs[s.Query()] = found
		}
		_ = slices.ContainsFunc(found, func(data json.RawMessage) bool { return !yield(data, nil) })
	}
}

func (o *objectPreview) upToDate(_ context.Context, c *desiredChild) (bool, error) {
	if o.files != nil {
		return true, nil
	}
	_, write, err := o.children.Compare(c.asChild(), c.resource, c.live)
	return !write, err
}

func (o *objectPreview) add(c Change) {
	c.Handler, c.Object = o.handler, keyOf(o.object).String()
	if c.Target == "" {
		c.Target = c.Object
	}
	o.changes = append(o.changes, c)
}

// run returns an error only if ctx has ended. Any other is a change of its own, so that the other objects are still shown.
func (o *objectPreview) run(ctx context.Context) error {
	existing, err := o.existing(ctx)
	var r *result
	if err == nil {
		r, err = (&evaluation{program: o.program, source: o, object: o.object, existing: existing, lookAhead: true}).run(ctx)
	}
	if err != nil {
		o.add(Change{Action: Fail, Note: err.Error()})
		return ctx.Err()
	}
	if r.due {
		o.add(Change{Action: Delete, At: r.deleteAt.UTC()})
		return nil
	}
	if r.patch != nil {
		o.add(Change{Action: Patch, Fields: differences(o.patch, o.object, r.patch, o.object.Object)})
	}
	invalid := map[*node]bool{}
	for _, c := range r.desired {
		if err := o.addChild(ctx, c); err != nil {
			invalid[c.node] = invalid[c.node] || errors.Is(err, children.ErrInvalid)
			o.add(Change{Action: Fail, Target: keyOf(c.object).String(), Note: fmt.Sprintf("%s: %v", c.node.at(), err)})
		}
	}
	for _, live := range r.pruned {
		owned, kept := o.children.Owns(live)
		switch {
		case o.files != nil, !owned, slices.ContainsFunc(o.nodes, func(n *node) bool { return invalid[n] && n.made(live) }):
		case kept:
			o.add(Change{Action: Release, Target: keyOf(live).String()})
		default:
			o.add(Change{Action: Prune, Target: keyOf(live).String()})
		}
	}
	if fields := statusDifferences(o.status, o.object, r.status); len(fields) > 0 {
		o.add(Change{Action: SetStatus, Fields: fields})
	}
	if r.deleteAt != nil {
		o.add(Change{Action: Schedule, At: r.deleteAt.UTC()})
	}
	for _, w := range r.waits {
		action := Fail
		if w.severity == notReady {
			action = Wait
		}
		o.add(Change{Action: action, Note: w.String()})
	}
	return ctx.Err()
}

// existing returns the object's children. In files, any object of a child's kind may stand for one, to give it a status.
func (o *objectPreview) existing(ctx context.Context) (found []*unstructured.Unstructured, err error) {
	if o.children, err = children.NewPreview(o.handler, o.object); err != nil {
		return nil, err
	}
	if o.files != nil {
		return slices.DeleteFunc(slices.Clone(o.files.all), func(obj *unstructured.Unstructured) bool {
			return !slices.Contains(o.childKinds, obj.GroupVersionKind())
		}), nil
	}
	for _, ref := range o.children.Recorded() {
		if i := slices.IndexFunc(o.childKinds, func(k schema.GroupVersionKind) bool { return k.GroupKind() == ref.Kind.GroupKind() }); i >= 0 {
			ref.Kind = o.childKinds[i]
		}
		live, err := o.child(ctx, ref)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", ref, err)
		}
		if live == nil {
			continue
		}
		if owned, _ := o.children.Owns(live); owned || wellknown.IsNamespaceOrCRD(ref.Kind.GroupKind()) {
			found = append(found, live)
		}
	}
	return found, nil
}

func (o *objectPreview) addChild(ctx context.Context, c *desiredChild) (err error) {
	live := c.live
	if o.files != nil {
		live = nil
	} else if live == nil {
		// The name may be taken, by an object that would be adopted or by someone else's.
		if live, err = o.child(ctx, refOf(c.object)); err != nil {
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
		change.Fields = append(differences(c.node.child.object, body, body.Object, live.Object), removals(o.handler, body, live)...)
		if c.node.child.policy.Method() == children.Recreate {
			change.Action = Recreate
		}
	}
	o.add(change)
	return nil
}
