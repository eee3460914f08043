package metrics

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"unique"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/internal/exposition"
)

// labelEnd follows each value in a series' labels. It is not valid UTF-8, so no value holds it.
const labelEnd = "\xff"

// series is a family with the values of the labels that it lists, and then the name and the value of each label from a map.
type series struct {
	family *family
	labels string
}

func newSeries(f *family, labels []string) series {
	return series{f, strings.Join(append(labels, ""), labelEnd)}
}

// appendLabels appends all of the series' labels but those of its object.
func (s series) appendLabels(labels []exposition.Label) []exposition.Label {
	rest := s.labels
	next := func() (part string) {
		part, rest, _ = strings.Cut(rest, labelEnd)
		return part
	}
	for _, name := range s.family.labels {
		labels = append(labels, exposition.Label{Name: name, Value: next()})
	}
	for rest != "" {
		labels = append(labels, exposition.Label{Name: next(), Value: next()})
	}
	return append(labels, s.family.origin...)
}

// sample is one object's value for a series. Most objects have the same few labels, so those are stored once.
type sample struct {
	series unique.Handle[series]
	value  float64
}

func holds(samples []sample, s unique.Handle[series]) bool {
	return slices.ContainsFunc(samples, func(held sample) bool { return held.series == s })
}

// table holds the samples of every object, within a limit on the series that they make. It is safe for concurrent use.
type table struct {
	maxSeries int

	mu sync.RWMutex
	// The slices of samples are replaced, never edited.
	samples map[engine.Key][]sample
	// count is the number of series. A sum is one, however many objects add to it.
	count int
	// addends counts the objects of each sum. The sum itself is added up at each scrape, so rounding errors do not pile up.
	addends map[unique.Handle[series]]int
	kinds   sets.Set[schema.GroupKind]
	// failures has the objects whose expressions fail. overLimit has those that wait for room, and duplicates those that wait
	// for an object of another kind to give up a series.
	failures              map[engine.Key]string
	overLimit, duplicates sets.Set[engine.Key]
}

func newTable(maxSeries int) *table {
	t := &table{maxSeries: maxSeries}
	t.clear()
	return t
}

func (t *table) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.samples, t.count, t.addends = map[engine.Key][]sample{}, 0, map[unique.Handle[series]]int{}
	t.kinds, t.failures = sets.New[schema.GroupKind](), map[engine.Key]string{}
	t.overLimit, t.duplicates = sets.New[engine.Key](), sets.New[engine.Key]()
}

// change is the outcome of [table.set].
type change struct {
	// newFailure says that the object's expressions fail, and not as they did before.
	newFailure bool
	// overLimit counts the samples that did not fit. firstOverLimit says that until now all samples of all objects did.
	overLimit      int
	firstOverLimit bool
	// duplicate is set if a sample was left out because another object has its series.
	duplicate error
	// retry lists other objects whose samples were left out, and may be accepted now.
	retry []engine.Key
}

// set replaces an object's samples and its failure. An object that is gone has neither.
func (t *table) set(key engine.Key, samples []sample, failure string) (c change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.newFailure = failure != "" && failure != t.failures[key]
	if delete(t.failures, key); failure != "" {
		t.failures[key] = failure
	}
	allFitted := len(t.overLimit) == 0
	before := t.remove(key)
	sameName := t.otherKinds(key)

	var accepted []sample
	for _, s := range samples {
		g := s.series.Value().family
		holder := slices.IndexFunc(sameName, func(other engine.Key) bool { return !g.sum && holds(t.samples[other], s.series) })
		switch {
		case holder >= 0:
			c.duplicate = fmt.Errorf("%s has a series of %s with the same labels; add a label such as kind: object.kind", sameName[holder], g.name)
			t.duplicates.Insert(key)
		case t.take(s.series):
			accepted = append(accepted, s)
		default:
			c.overLimit, c.firstOverLimit = c.overLimit+1, allFitted
			t.overLimit.Insert(key)
		}
	}
	if len(accepted) > 0 {
		t.samples[key] = accepted
	}

	if slices.ContainsFunc(before, func(s sample) bool { return !holds(accepted, s.series) }) {
		c.retry = slices.DeleteFunc(sameName, func(other engine.Key) bool { return !t.duplicates.Has(other) })
	}
	if t.count < t.maxSeries {
		for waiting := range t.overLimit {
			c.retry = append(c.retry, waiting)
			break // Its reconcile retries the next, if there is still room.
		}
	}
	return c
}

// take counts a sample, and reports whether there is room for it.
func (t *table) take(s unique.Handle[series]) bool {
	if t.addends[s] == 0 {
		if t.count == t.maxSeries {
			return false
		}
		t.count++
	}
	if s.Value().family.sum {
		t.addends[s]++
	}
	return true
}

func (t *table) remove(key engine.Key) []sample {
	samples := t.samples[key]
	for _, s := range samples {
		if t.addends[s.series] > 1 {
			t.addends[s.series]--
		} else {
			delete(t.addends, s.series)
			t.count--
		}
	}
	delete(t.samples, key)
	t.overLimit.Delete(key)
	t.duplicates.Delete(key)
	return samples
}

// otherKinds returns the keys that differ from key only in their kind, and so would have the same namespace and name labels.
func (t *table) otherKinds(key engine.Key) (keys []engine.Key) {
	own := schema.GroupKind{Group: key.Group, Kind: key.Kind}
	t.kinds.Insert(own)
	for kind := range t.kinds {
		if kind != own {
			keys = append(keys, engine.Key{Group: kind.Group, Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name})
		}
	}
	return keys
}

func (t *table) keys() []engine.Key {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Keys(t.samples))
}

func (t *table) size() (series, objectsOverLimit int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.count, len(t.overLimit)
}
