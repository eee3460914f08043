// Package related finds the parents to reconcile when an object that they read, but do not own, has changed.
package related

import (
	"context"
	"errors"
	"maps"
	"slices"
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
	// MatchOnly is set for a namespaceSelector, where it matters that a Namespace matches but not what it holds.
	MatchOnly bool
}

// Query returns the query that lists the selection.
func (s Selection) Query() engine.Query {
	w := ondemand.MetadataWatch(s.Scope, s.Selector.String())
	return engine.Query{Kind: s.Scope.Kind, Namespace: s.Scope.Namespace, LabelSelector: w.LabelSelector, FieldSelector: w.FieldSelector}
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
	// byScope, byLabel and byObject lead from an object to the parents that it may concern.
	byScope  multimap[engine.Key]
	byLabel  multimap[scopedLabel]
	byObject multimap[engine.Key]
	// reading holds, for each parent whose objects are being read, the changes observed meanwhile.
	reading map[engine.Key]map[engine.Key]*metav1.ObjectMeta
}

// scopedLabel is a label that a selection in this scope requires. The label is empty if it requires none.
type scopedLabel struct {
	scope      engine.Key
	key, value string
}

// parentView is what one parent selected in its last reconcile, and what it found.
type parentView struct {
	selections map[engine.Key][]Selection
	labels     []scopedLabel
	versions   map[engine.Key]string
}

// version returns what the parent would record for an object if it read it now: the resource version, "match" for a
// MatchOnly selection, or nothing if the object is not selected. Meta is nil for an object that is gone.
func (v *parentView) version(key engine.Key, meta *metav1.ObjectMeta) (version string) {
	if meta == nil {
		return ""
	}
	for _, scope := range scopesOf(key) {
		for _, s := range v.selections[scope] {
			if !s.Selector.Matches(labels.Set(meta.Labels)) {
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

func (v *parentView) outdated(key engine.Key, meta *metav1.ObjectMeta) bool {
	return v.versions[key] != v.version(key, meta)
}

// NewIndex returns an empty index.
func NewIndex() *Index {
	return &Index{
		parents: map[engine.Key]*parentView{}, reading: map[engine.Key]map[engine.Key]*metav1.ObjectMeta{},
		byScope: multimap[engine.Key]{}, byLabel: multimap[scopedLabel]{}, byObject: multimap[engine.Key]{},
	}
}

// BeginRead replaces the parent's view with an empty one, for AddSelection and AddObject to fill.
func (x *Index) BeginRead(parent engine.Key) {
	x.Forget(parent)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.parents[parent] = &parentView{selections: map[engine.Key][]Selection{}, versions: map[engine.Key]string{}}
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
	view.selections[scope], view.labels = append(view.selections[scope], s), append(view.labels, rarest)
	x.byScope.insert(scope, parent)
	x.byLabel.insert(rarest, parent)
}

// AddObject records the version of an object that the parent read.
func (x *Index) AddObject(parent, key engine.Key, meta *metav1.ObjectMeta) {
	x.mu.Lock()
	defer x.mu.Unlock()
	view := x.parents[parent]
	view.versions[key] = view.version(key, meta)
	x.byObject.insert(key, parent)
}

// EndRead reports whether a change that was observed during the read may be missing from it.
func (x *Index) EndRead(parent engine.Key) (outdated bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for key, meta := range x.reading[parent] {
		outdated = outdated || x.parents[parent].outdated(key, meta)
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
	for key := range view.versions {
		x.byObject.remove(key, parent)
	}
	delete(x.parents, parent)
}

// Ref adds an API version to the key of an object that is in the scope of some selection.
func (x *Index) Ref(key engine.Key) (ref engine.Ref, inScope bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, scope := range scopesOf(key) {
		for parent := range x.byScope[scope] {
			return engine.Ref{Kind: x.parents[parent].selections[scope][0].Scope.Kind, Namespace: key.Namespace, Name: key.Name}, true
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
		if parent != key && x.reading[parent] == nil && x.parents[parent].outdated(key, meta) {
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
	parents := x.byObject[key].Clone()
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

// Objects returns the key of every object that some parent read.
func (x *Index) Objects() []engine.Key {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Keys(x.byObject))
}

// Changed reports whether some parent read another version of the object.
func (x *Index) Changed(key engine.Key, meta *metav1.ObjectMeta) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	for parent := range x.byObject[key] {
		if x.parents[parent].outdated(key, meta) {
			return true
		}
	}
	return false
}

// multimap maps a key to a set of parents, and holds no empty set.
type multimap[K comparable] map[K]sets.Set[engine.Key]

func (m multimap[K]) insert(key K, parent engine.Key) {
	if m[key] == nil {
		m[key] = sets.New[engine.Key]()
	}
	m[key].Insert(parent)
}

func (m multimap[K]) remove(key K, parent engine.Key) {
	if m[key].Delete(parent).Len() == 0 {
		delete(m, key)
	}
}
