// Package related finds the parents to reconcile when an object that they read, but do not own, has changed.
package related

import (
	"context"
	"errors"
	"maps"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/ondemand"
)

// Selection is one query for related objects. An empty namespace or name in its scope matches any.
type Selection struct {
	Scope    engine.Ref
	Selector labels.Selector
	// Annotations, if not nil, must match too.
	Annotations labels.Selector
	// MatchOnly is set for a namespaceSelector, where it matters that a Namespace matches but not what it holds.
	MatchOnly bool
}

// Query returns the query that lists the selection.
func (s Selection) Query() engine.Query {
	w := ondemand.MetadataWatch(s.Scope, s.Selector.String())
	q := engine.Query{Kind: s.Scope.Kind, Namespace: s.Scope.Namespace, LabelSelector: w.LabelSelector, FieldSelector: w.FieldSelector}
	if s.Annotations != nil {
		q.AnnotationSelector = s.Annotations.String()
	}
	return q
}

// scopesOf returns the scopes that contain an object.
func scopesOf(key engine.Key) []engine.Key {
	anyName, anyNamespace, both := key, key, key
	anyName.Name, anyNamespace.Namespace, both.Name, both.Namespace = "", "", "", ""
	return []engine.Key{key, anyName, anyNamespace, both}
}

// Index maps a related object to the parents that select it. A lookup costs the parents that were sent the
// object or whose selector shares a label with it, however many others there are. Only a selector that requires
// no label to have one particular value is tried for every object in its scope.
//
// The index compares resource versions, so that neither a new watch's first list nor two parents that are
// related to each other cause endless reconciles. It is safe for concurrent use.
type Index struct {
	mu      sync.Mutex
	parents map[engine.Key]*parentView
	// byScope, byLabel and byObject lead from an object to the parents that it may concern. With each parent, byScope
	// holds its selections in that scope, and byObject the version that it read.
	byScope  multimap[engine.Key, []Selection]
	byLabel  multimap[scopedLabel, sets.Empty]
	byObject multimap[engine.Key, string]
	// reading holds, for each parent whose objects are being read, the changes observed meanwhile.
	reading map[engine.Key]map[engine.Key]*metav1.ObjectMeta
}

// scopedLabel is a label that a selection in this scope requires. The label is empty if it requires none.
type scopedLabel struct {
	scope      engine.Key
	key, value string
}

// parentView lists where the index holds what one parent selected and found in its last reconcile.
type parentView struct {
	labels  []scopedLabel
	objects []engine.Key
}

// version returns what the parent would record for an object if it read it now: the resource version, "match" for a
// MatchOnly selection, or nothing if the object is not selected. Meta is nil for an object that is gone.
func (x *Index) version(parent, key engine.Key, meta *metav1.ObjectMeta) (version string) {
	if meta == nil {
		return ""
	}
	for _, scope := range scopesOf(key) {
		for _, s := range x.byScope[scope][parent] {
			if !s.Selector.Matches(labels.Set(meta.Labels)) || s.Annotations != nil && !s.Annotations.Matches(labels.Set(meta.Annotations)) {
				continue
			}
			if !s.MatchOnly {
				return meta.ResourceVersion
			}
			version = "match"
		}
	}
	return version
}

func (x *Index) outdated(parent, key engine.Key, meta *metav1.ObjectMeta) bool {
	return x.byObject[key][parent] != x.version(parent, key, meta)
}

// NewIndex returns an empty index.
func NewIndex() *Index {
	return &Index{
		parents: map[engine.Key]*parentView{}, reading: map[engine.Key]map[engine.Key]*metav1.ObjectMeta{},
		byScope: multimap[engine.Key, []Selection]{}, byLabel: multimap[scopedLabel, sets.Empty]{}, byObject: multimap[engine.Key, string]{},
	}
}

// BeginRead replaces the parent's view with an empty one, for AddSelection and AddObject to fill.
func (x *Index) BeginRead(parent engine.Key) {
	x.Forget(parent)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.parents[parent] = &parentView{}
	x.reading[parent] = map[engine.Key]*metav1.ObjectMeta{}
}

// AddSelection must be called before the selection is listed, so that no change is missed.
func (x *Index) AddSelection(parent engine.Key, s Selection) {
	x.mu.Lock()
	defer x.mu.Unlock()
	view, scope := x.parents[parent], s.Scope.Key()
	// Any label that the selector requires will do. The one that the fewest parents share makes lookups cheapest.
	rarest := scopedLabel{scope: scope}
	requirements, _ := s.Selector.Requirements()
	for _, r := range requirements {
		value, exact := s.Selector.RequiresExactMatch(r.Key())
		if label := (scopedLabel{scope, r.Key(), value}); exact && (rarest.key == "" || len(x.byLabel[label]) < len(x.byLabel[rarest])) {
			rarest = label
		}
	}
	view.labels = append(view.labels, rarest)
	x.byScope.set(scope, parent, append(x.byScope[scope][parent], s))
	x.byLabel.set(rarest, parent, sets.Empty{})
}

// AddObject records the version of an object that the parent read.
func (x *Index) AddObject(parent, key engine.Key, meta *metav1.ObjectMeta) {
	x.mu.Lock()
	defer x.mu.Unlock()
	view := x.parents[parent]
	view.objects = append(view.objects, key)
	x.byObject.set(key, parent, x.version(parent, key, meta))
}

// EndRead reports whether a change that was observed during the read may be missing from it.
func (x *Index) EndRead(parent engine.Key) (outdated bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for key, meta := range x.reading[parent] {
		outdated = outdated || x.outdated(parent, key, meta)
	}
	delete(x.reading, parent)
	return outdated
}

// Forget drops all that is recorded for a parent.
func (x *Index) Forget(parent engine.Key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	view := x.parents[parent]
	if view == nil {
		return
	}
	for _, label := range view.labels {
		x.byScope.remove(label.scope, parent)
		x.byLabel.remove(label, parent)
	}
	for _, key := range view.objects {
		x.byObject.remove(key, parent)
	}
	delete(x.parents, parent)
}

// Ref adds an API version to the key of an object that is in the scope of some selection.
func (x *Index) Ref(key engine.Key) (ref engine.Ref, inScope bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, scope := range scopesOf(key) {
		for _, selections := range x.byScope[scope] {
			return engine.Ref{Kind: selections[0].Scope.Kind, Namespace: key.Namespace, Name: key.Name}, true
		}
	}
	return ref, false
}

// Observe takes an object's current metadata, or nil if it is gone, and returns the parents to enqueue.
func (x *Index) Observe(key engine.Key, meta *metav1.ObjectMeta) (parents []engine.Key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, changes := range x.reading {
		changes[key] = meta
	}
	for parent := range x.candidates(key, meta) {
		// An object that is its own parent is about to be reconciled anyway.
		if parent != key && x.reading[parent] == nil && x.outdated(parent, key, meta) {
			parents = append(parents, parent)
		}
	}
	return parents
}

// Outdated reads an object's metadata, and returns the parents that last saw something else.
func (x *Index) Outdated(ctx context.Context, client *engine.Client, key engine.Key) ([]engine.Key, error) {
	ref, selected := x.Ref(key)
	if !selected {
		return nil, nil
	}
	meta, err := client.GetMetadata(ctx, ref)
	if apierrors.IsNotFound(err) || errors.Is(err, engine.ErrKindNotServed) {
		meta = nil
	} else if err != nil {
		return nil, err
	}
	return x.Observe(key, meta), nil
}

// candidates returns the parents that read the object or may select it now. The caller holds x.mu.
func (x *Index) candidates(key engine.Key, meta *metav1.ObjectMeta) sets.Set[engine.Key] {
	parents := sets.KeySet(x.byObject[key])
	if meta == nil {
		return parents
	}
	for _, scope := range scopesOf(key) {
		maps.Copy(parents, x.byLabel[scopedLabel{scope: scope}])
		for label, value := range meta.Labels {
			maps.Copy(parents, x.byLabel[scopedLabel{scope, label, value}])
		}
	}
	return parents
}

// multimap maps a key to some parents, each with a value. It holds no key without a parent.
type multimap[K comparable, V any] map[K]map[engine.Key]V

func (m multimap[K, V]) set(key K, parent engine.Key, value V) {
	if m[key] == nil {
		m[key] = map[engine.Key]V{}
	}
	m[key][parent] = value
}

func (m multimap[K, V]) remove(key K, parent engine.Key) {
	if delete(m[key], parent); len(m[key]) == 0 {
		delete(m, key)
	}
}
