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
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/related"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/handlers/simulation"
	"github.com/watchwright/watchwright/internal/crd"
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
	// Retain is for a child that is no longer wanted but holds data. It stays a child.
	Retain Action = "retain"

	Patch     Action = "patch"
	SetStatus Action = "status"
	Delete    Action = "delete"
	// Schedule is a deletion that is not due yet.
	Schedule Action = "schedule"

	// Hold is a deletion, of a child or of the watched object, that waits for the handler's confirm line.
	Hold Action = "hold"
	// Confirm gives that line. It comes last among a handler's changes, and names no object.
	Confirm Action = "confirm"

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
	// Digest is the value for the confirm line.
	Digest string `json:"digest,omitempty"`
}

// objects is a cluster, or the files that stand for one.
type objects interface {
	describe(ctx context.Context, kind schema.GroupVersionKind) (engine.Resource, error)
	// kindsOf returns a watch's kind, or those that "*" stands for.
	kindsOf(ctx context.Context, w watchconfig.Watch) ([]schema.GroupVersionKind, error)
	each(ctx context.Context, q engine.Query, visit func(*unstructured.Unstructured) error) error
}

// previewer describes what the templates of a spec would do.
type previewer struct {
	objects
	// declared holds the CRDs of the spec's own kinds, which a cluster may not have yet.
	declared []*crd.Definition
	// server is set to compare with a cluster, and files to render files. Those are not compared: every child counts as new.
	server  server
	files   *files
	inputs  map[engine.Query][]json.RawMessage
	changes []Change
}

func (v *previewer) run(ctx context.Context, spec *watchconfig.Spec, handlerType string, otherTypes []string) ([]Change, error) {
	v.inputs, v.changes, v.declared = map[engine.Query][]json.RawMessage{}, []Change{}, spec.CRDs()
	for _, entry := range spec.Instances() {
		feeding := slices.DeleteFunc(parentWatches(spec.Watches), func(w watchconfig.Watch) bool { return !slices.Contains(w.Handlers, entry.Name) })
		h := &handlerPreview{previewer: v, entry: entry, digest: entry.Digest(feeding)}
		if entry.Type == handlerType {
			var err error
			if h.program, err = compile(entry, feeding); err != nil {
				return nil, err
			}
			h.options = h.childOptions()
		} else if !slices.Contains(otherTypes, entry.Type) {
			continue
		}
		if err := h.run(ctx, feeding); err != nil {
			return nil, err
		}
	}
	return v.changes, nil
}

// list reads each selection once, however many objects have it as an input.
func (v *previewer) list(ctx context.Context, _ *input, s related.Selection, _ engine.Resource) iter.Seq2[json.RawMessage, error] {
	q := s.Query()
	found, known := v.inputs[q]
	if !known {
		err := v.each(ctx, q, func(obj *unstructured.Unstructured) error {
			data, err := json.Marshal(obj.Object)
			found = append(found, data)
			return err
		})
		if err != nil {
			return func(yield func(json.RawMessage, error) bool) { yield(nil, err) }
		}
		v.inputs[q] = found
	}
	return func(yield func(json.RawMessage, error) bool) {
		_ = slices.ContainsFunc(found, func(data json.RawMessage) bool { return !yield(data, nil) })
	}
}

func (*previewer) saw(*unstructured.Unstructured) {}

// handlerPreview describes what one handler would do.
type handlerPreview struct {
	*previewer
	// program is nil for a handler that is not a template.
	*program
	entry   watchconfig.Handler
	digest  string
	options children.Options
}

func (h *handlerPreview) run(ctx context.Context, feeding []watchconfig.Watch) error {
	first, seen := len(h.changes), sets.New[engine.Key]()
	for _, selected := range []bool{true, false} {
		visit := func(obj *unstructured.Unstructured) error {
			if seen.Has(keyOf(obj)) || obj.GetDeletionTimestamp() != nil {
				return nil
			}
			seen.Insert(keyOf(obj))
			if i := slices.IndexFunc(h.declared, func(d *crd.Definition) bool { return d.Defines() == obj.GroupVersionKind() }); i >= 0 {
				_ = h.declared[i].Schema().Admit(obj.Object) // Only the defaults matter. The plan command reports a schema that is too narrow.
			}
			(&objectPreview{handlerPreview: h, object: obj}).run(ctx, selected)
			return ctx.Err()
		}
		for _, w := range feeding {
			each := h.eachSelected
			if !selected {
				each = h.eachWithInventory
			}
			mayBeAbsent := w.Optional || slices.ContainsFunc(h.declared, func(d *crd.Definition) bool { return w.Covers(d.Defines().GroupKind()) })
			if err := each(ctx, w, visit); err != nil && (!mayBeAbsent || !errors.Is(err, engine.ErrKindNotServed)) {
				return fmt.Errorf("watch %s: %w", w.Name, err)
			}
		}
	}
	expires := h.program != nil && h.deleteAt != nil && !h.entry.Confirms(h.digest)
	if expires || slices.ContainsFunc(h.changes[first:], func(c Change) bool { return c.Action == Hold }) {
		h.changes = append(h.changes, Change{Handler: h.entry.Name, Action: Confirm, Digest: h.entry.NextConfirm(h.digest)})
	}
	return nil
}

// eachWithInventory visits the objects of a watch's kind that have the handler's inventory, whether or not it selects them.
func (h *handlerPreview) eachWithInventory(ctx context.Context, w watchconfig.Watch, visit func(*unstructured.Unstructured) error) error {
	if h.files != nil || w.AllKinds() || w.LabelSelector+w.AnnotationSelector+w.FieldSelector+w.NamespaceSelector == "" {
		return nil
	}
	each := func(ctx context.Context, q engine.Query, found func(*unstructured.Unstructured) error) error {
		return h.server.scan(ctx, q, true, func(obj *unstructured.Unstructured) error {
			if obj.GetAnnotations()[wellknown.InventoryPrefix+h.entry.StoredName()] == "" {
				return nil
			}
			return found(obj)
		})
	}
	return simulation.EachSelected(ctx, each, watchconfig.Watch{Namespaces: w.Namespaces}, []schema.GroupVersionKind{w.GroupVersionKind()}, visit)
}

// eachSelected visits the objects that a watch selects.
func (v *previewer) eachSelected(ctx context.Context, w watchconfig.Watch, visit func(*unstructured.Unstructured) error) error {
	kinds, err := v.kindsOf(ctx, w)
	if err != nil {
		return err
	}
	return simulation.EachSelected(ctx, v.each, w, kinds, visit)
}
