package hook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/watchconfig"
)

const (
	// maxSelections bounds the watches that one parent can start.
	maxSelections   = 100
	maxRelatedBytes = 16 << 20
)

// selection is one query of a customize hook. An empty namespace or name in scope means any.
type selection struct {
	scope    engine.Ref
	selector labels.Selector
}

func (s selection) covers(key engine.Key) bool {
	return s.scope.Kind.Group == key.Group && s.scope.Kind.Kind == key.Kind &&
		(s.scope.Namespace == "" || s.scope.Namespace == key.Namespace) && (s.scope.Name == "" || s.scope.Name == key.Name)
}

// gatherRelated calls the customize hook, watches the metadata of what it asks for, and reads that whole.
func (h *handler) gatherRelated(ctx context.Context, p *children.Parent) (collection, error) {
	found := collection{}
	if h.config.CustomizeURL == "" {
		return found, nil
	}
	var r customizeReply
	if err := h.caller.call(ctx, "customize", h.config.CustomizeURL, customizeRequest{h.controller, p.WithoutInventory()}, &r); err != nil {
		return nil, reasonedError{reasonHookFailed, err}
	}
	var selections []selection
	for i, rule := range r.RelatedResources {
		more, err := h.resolve(ctx, p.Ref.Namespace, rule)
		if selections = append(selections, more...); len(selections) > maxSelections {
			err = fmt.Errorf("there are more than %d selectors and names", maxSelections)
		}
		if err != nil {
			return nil, refused("customize", fmt.Errorf("relatedResources[%d]: %w", i, err))
		}
	}

	parent, shown := p.Ref.Key(), map[engine.Key]string{}
	h.related.begin(parent, selections)
	defer func() {
		if h.related.end(parent, shown) {
			h.client.Enqueue(parent)
		}
	}()
	var watches []watchconfig.Watch
	budget := maxRelatedBytes
	for _, s := range selections {
		w := children.MetadataWatch(s.scope, s.selector.String())
		watches = append(watches, w)
		found.declare(s.scope.Kind)
		for data, err := range h.client.List(ctx, engine.Query{
			Kind: s.scope.Kind, Namespace: s.scope.Namespace, LabelSelector: w.LabelSelector, FieldSelector: w.FieldSelector,
		}) {
			if err != nil {
				return nil, fmt.Errorf("reading related %s: %w", s.scope.Kind.Kind, err)
			}
			if budget -= len(data); budget < 0 {
				return nil, refused("customize", fmt.Errorf("the related objects take more than %d MiB", maxRelatedBytes>>20))
			}
			obj := &unstructured.Unstructured{}
			if err := kjson.Unmarshal(data, &obj.Object); err != nil {
				return nil, err
			}
			obj.SetGroupVersionKind(s.scope.Kind)
			found.add(p.Ref.Namespace, obj)
			shown[engine.Ref{Kind: s.scope.Kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}.Key()] = obj.GetResourceVersion()
		}
	}
	return found, h.manager.Watches.Set(parent, "related", watches)
}

// resolve checks a rule and turns it into one selection for each name.
func (h *handler) resolve(ctx context.Context, parentNamespace string, rule relatedRule) ([]selection, error) {
	gv, err := schema.ParseGroupVersion(rule.APIVersion)
	if err != nil || gv.Version == "" || rule.Resource == "" {
		return nil, errors.New("it needs an apiVersion and a resource")
	}
	resource, err := h.client.Describe(ctx, gv, rule.Resource)
	if err != nil {
		return nil, err
	}
	s := selection{scope: engine.Ref{Kind: resource.Kind, Namespace: rule.Namespace}, selector: labels.Everything()}
	switch {
	case resource.Kind.GroupKind() == children.SecretKind && !h.config.AllowSecrets:
		return nil, errors.New("it asks for Secrets, and the config does not set allowSecrets")
	case !resource.Namespaced:
		s.scope.Namespace = ""
	case rule.Namespace == "":
		s.scope.Namespace = parentNamespace
	case parentNamespace != "" && rule.Namespace != parentNamespace:
		return nil, fmt.Errorf("it asks for namespace %q, and the parent is in %q", rule.Namespace, parentNamespace)
	case len(validation.IsDNS1123Label(rule.Namespace)) > 0:
		return nil, fmt.Errorf("%q is not a namespace's name", rule.Namespace)
	}
	if rule.LabelSelector != nil {
		if s.selector, err = metav1.LabelSelectorAsSelector(rule.LabelSelector); err != nil {
			return nil, err
		}
	}
	if len(rule.Names) == 0 {
		return []selection{s}, nil
	}
	var selections []selection
	for _, name := range rule.Names {
		if name == "" || len(content.IsPathSegmentName(name)) > 0 {
			return nil, fmt.Errorf("%q is not an object's name", name)
		}
		s.scope.Name = name
		selections = append(selections, s)
	}
	return selections, nil
}

// wakeRelatives queues the parents whose hook was last shown something else of this object than is now true.
func (h *handler) wakeRelatives(ctx context.Context, key engine.Key) error {
	kind, wanted := h.related.kindOf(key)
	if !wanted {
		return nil
	}
	meta, err := h.client.GetMetadata(ctx, engine.Ref{Kind: kind, Namespace: key.Namespace, Name: key.Name})
	if apierrors.IsNotFound(err) || errors.Is(err, engine.ErrKindNotServed) {
		meta = nil
	} else if err != nil {
		return err
	}
	for _, parent := range h.related.outdated(key, meta) {
		h.client.Enqueue(parent)
	}
	return nil
}

// auditRelated finds the objects that went, or left a selector, after they were read and before their watch's
// first list. No event tells of those.
func (h *handler) auditRelated(ctx context.Context) {
	for s := range h.related.sightings() {
		meta, err := h.client.GetMetadata(ctx, s.ref, engine.TrustMiss())
		if apierrors.IsNotFound(err) || err == nil && meta.ResourceVersion != s.version {
			// The miss may be another watch's, so this checks before it wakes anyone.
			if h.wakeRelatives(ctx, s.ref.Key()) != nil {
				h.client.Enqueue(s.ref.Key())
			}
		}
	}
}

// relatedIndex knows which parents care for which objects. It compares versions, so that neither a new watch's
// first list nor two parents that are related to each other cause passes without end.
type relatedIndex struct {
	mu      sync.Mutex
	parents map[engine.Key]*interest
}

type interest struct {
	selections []selection
	// shown has the resource version of each object that the hook was sent.
	shown map[engine.Key]string
	// arrived is not nil while the objects are being read. It has the versions that were reported meanwhile.
	arrived map[engine.Key]string
}

func newRelatedIndex() *relatedIndex { return &relatedIndex{parents: map[engine.Key]*interest{}} }

func (x *relatedIndex) begin(parent engine.Key, selections []selection) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.parents[parent] = &interest{selections: selections, arrived: map[engine.Key]string{}}
}

// end records what was read, and reports whether some of it may be outdated already.
func (x *relatedIndex) end(parent engine.Key, shown map[engine.Key]string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	in := x.parents[parent]
	arrived := in.arrived
	in.shown, in.arrived = shown, nil
	for key, version := range arrived {
		if shown[key] != version {
			return true
		}
	}
	return false
}

func (x *relatedIndex) forget(parent engine.Key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.parents, parent)
}

// sighting is a version of an object that some parent's hook was sent.
type sighting struct {
	ref     engine.Ref
	version string
}

func (x *relatedIndex) sightings() sets.Set[sighting] {
	x.mu.Lock()
	defer x.mu.Unlock()
	all := sets.New[sighting]()
	for _, in := range x.parents {
		for key, version := range in.shown {
			if i := slices.IndexFunc(in.selections, func(s selection) bool { return s.covers(key) }); i >= 0 {
				all.Insert(sighting{engine.Ref{Kind: in.selections[i].scope.Kind, Namespace: key.Namespace, Name: key.Name}, version})
			}
		}
	}
	return all
}

func (x *relatedIndex) kindOf(key engine.Key) (schema.GroupVersionKind, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, in := range x.parents {
		for _, s := range in.selections {
			if s.covers(key) {
				return s.scope.Kind, true
			}
		}
	}
	return schema.GroupVersionKind{}, false
}

// outdated returns the parents to queue for an object as it is now, which is nil if it is gone.
func (x *relatedIndex) outdated(key engine.Key, now *metav1.ObjectMeta) []engine.Key {
	x.mu.Lock()
	defer x.mu.Unlock()
	var parents []engine.Key
	for parent, in := range x.parents {
		if parent == key {
			continue // It is about to be handled anyway.
		}
		version := ""
		if now != nil && slices.ContainsFunc(in.selections, func(s selection) bool {
			return s.covers(key) && s.selector.Matches(labels.Set(now.Labels))
		}) {
			version = now.ResourceVersion
		}
		if in.arrived != nil {
			in.arrived[key] = version
		} else if in.shown[key] != version {
			parents = append(parents, parent)
		}
	}
	return parents
}
