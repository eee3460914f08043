package children

import (
	"maps"
	"math"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// merger works out in the client what an apply would make of an object. Unlike an apply, it accepts a list that repeats a
// key, and can leave out fields that are not ours. It needs no schema: managedFields show which lists have which keys.
type merger struct {
	// keepAdditions keeps what others have added to atomic lists and maps.
	keepAdditions bool
	// desiredChanged says that what looks like an addition may instead be no longer desired.
	desiredChanged bool
	// drop holds the indexes of the extras to leave out.
	drop sets.Set[int]
	// extras is filled in by a merge, in an order that does not depend on drop.
	extras []extra
}

// extra is a field or list item that is not desired, and that an apply would leave in place.
type extra struct {
	at *location
	// owned is false for a default, or for what admission added.
	owned bool
	// distance is 0 if the merge changes a sibling, 1 if it changes something directly inside a sibling, and so on.
	distance int
}

// unchanged is the distance to a change in a value that has none.
const unchanged = math.MaxInt / 2

// location is a path that shares its start with its siblings' paths.
type location struct {
	parent  *location
	element fieldpath.PathElement
}

func (l *location) String() string {
	if l == nil {
		return ""
	}
	return l.parent.String() + l.element.String()
}

// patch returns a JSON merge patch that brings live to want.
func (m *merger) patch(want, live map[string]any, o owners) map[string]any {
	content := func(obj map[string]any) map[string]any {
		obj = maps.Clone(obj)
		delete(obj, "metadata")
		delete(obj, "status")
		return obj
	}
	m.extras = nil
	merged, _ := m.object(content(want), content(live), o, nil)
	patch := mergePatch(content(live), merged)

	// Nothing that others have put in the metadata is ever dropped, so it has a merger of its own.
	wantMeta, _ := want["metadata"].(map[string]any)
	liveMeta, _ := live["metadata"].(map[string]any)
	merged, _ = (&merger{keepAdditions: true}).object(wantMeta, liveMeta, o.below(fieldpath.FieldNameElement("metadata")), nil)
	patch["metadata"] = mergePatch(liveMeta, merged)
	return patch
}

// value returns the merged value, and how deep in it the nearest change is.
func (m *merger) value(want, live any, o owners, at *location) (any, int) {
	switch want := want.(type) {
	case map[string]any:
		atomic := !o.granular() && (o.isOurs || o.isTheirs)
		if live, ok := live.(map[string]any); ok && (!atomic || m.keepsAdditions(o, at)) {
			return m.object(want, live, o, at)
		}
	case []any:
		live, _ := live.([]any)
		if o.granular() {
			return m.list(want, live, o, at)
		}
		if m.keepsAdditions(o, at) && isSubsequence(want, live) {
			return live, unchanged
		}
	}
	if matches(want, live) {
		return want, unchanged
	}
	return want, 0
}

// keepsAdditions must not hide that the server refuses to drop something of ours. Tolerations are the exception, because
// admission adds some to nearly every Pod, in the name of whoever creates it.
func (m *merger) keepsAdditions(o owners, at *location) bool {
	return m.keepAdditions && (!m.desiredChanged || !o.isOurs || at.element.Equals(fieldpath.FieldNameElement("tolerations")))
}

func (m *merger) object(want, live map[string]any, o owners, at *location) (map[string]any, int) {
	out, level := map[string]any{}, level{merger: m, nearest: unchanged}
	for _, key := range sets.List(sets.KeySet(want).Union(sets.KeySet(live))) {
		element := fieldpath.FieldNameElement(key)
		below, here := o.below(element), &location{at, element}
		switch {
		case want[key] != nil:
			out[key] = level.merge(want[key], live[key], below, here)
		case live[key] == nil:
		case below.partlyOurs() && m.hasOthersParts(live[key], below, here):
			if rest := level.merge(emptyLike(live[key]), live[key], below, here); reflect.ValueOf(rest).Len() > 0 {
				out[key] = rest
			}
		case level.keep(below.partlyOurs() && !below.partlyTheirs(), below, here):
			out[key] = live[key]
		}
	}
	return out, level.finish()
}

// hasOthersParts reports whether a map or list that is no longer desired must be emptied of our parts, and not removed.
func (m *merger) hasOthersParts(live any, o owners, at *location) bool {
	switch live.(type) {
	case map[string]any:
		return !o.theirs.Empty() || m.keepsAdditions(o, at)
	case []any:
		return o.granular()
	}
	return false
}

func emptyLike(v any) any {
	if _, ok := v.([]any); ok {
		return []any{}
	}
	return map[string]any{}
}

// list merges a list with keys, or a set. Desired items come in their own order, and the others keep their places.
func (m *merger) list(want, live []any, o owners, at *location) ([]any, int) {
	keys := o.listKeys()
	elements := make([]fieldpath.PathElement, len(live))
	for i, item := range live {
		elements[i] = elementOf(item, keys)
	}
	wantOf := pair(want, elements, keys)
	level := level{merger: m, nearest: unchanged}
	merged := slices.Clone(want)
	for i, w := range wantOf {
		if w >= 0 {
			merged[w] = level.merge(want[w], live[i], o.below(elements[i]), &location{at, elements[i]})
		}
	}
	out, next, paired := []any{}, 0, 0
	for i, w := range wantOf {
		if w >= 0 {
			out, next, paired = append(out, merged[min(next, w+1):w+1]...), max(next, w+1), paired+1
		} else if below := o.below(elements[i]); level.keep(below.isOurs && !below.isTheirs, below, &location{at, elements[i]}) {
			out = append(out, live[i])
		}
	}
	if paired < len(want) {
		level.nearest = 0
	}
	return append(out, merged[next:]...), level.finish()
}

// pair returns, for each live item, the index of the desired item with the same key, or -1. Items that repeat a key are
// paired in order.
func pair(want []any, live []fieldpath.PathElement, keys []string) []int {
	wantOf, unpaired := slices.Repeat([]int{-1}, len(live)), map[string][]int{}
	for i, element := range live {
		key := element.String()
		unpaired[key] = append(unpaired[key], i)
	}
	var defaulted []int
	for w, item := range want {
		element := elementOf(item, keys)
		if key := element.String(); len(unpaired[key]) > 0 {
			wantOf[unpaired[key][0]], unpaired[key] = w, unpaired[key][1:]
		} else if element.Key != nil && len(*element.Key) < len(keys) {
			defaulted = append(defaulted, w)
		}
	}
	for _, w := range defaulted {
		for i, element := range live {
			if wantOf[i] < 0 && identifies(element, want[w]) {
				wantOf[i] = w
				break
			}
		}
	}
	return wantOf
}

// level is the merge of the direct members of one map or list.
type level struct {
	*merger
	nearest int
	own     []int
}

func (l *level) merge(want, live any, o owners, at *location) any {
	merged, distance := l.value(want, live, o, at)
	l.nearest = min(l.nearest, distance)
	return merged
}

// keep reports whether a member that is not desired stays.
func (l *level) keep(onlyOurs bool, o owners, at *location) bool {
	if onlyOurs {
		l.nearest = 0
		return false
	}
	index := len(l.extras)
	l.own, l.extras = append(l.own, index), append(l.extras, extra{at: at, owned: o.partlyTheirs()})
	return !l.drop.Has(index)
}

func (l *level) finish() int {
	for _, index := range l.own {
		l.extras[index].distance = l.nearest
	}
	return min(l.nearest+1, unchanged)
}

// isSubsequence reports whether live has all the desired items, in order.
func isSubsequence(want, live []any) bool {
	for _, item := range live {
		if len(want) > 0 && matches(want[0], item) {
			want = want[1:]
		}
	}
	return len(want) == 0 && live != nil
}

// mergePatch returns the JSON merge patch between two objects. The json-patch module's would round large integers.
func mergePatch(from, to map[string]any) map[string]any {
	patch := map[string]any{}
	for key := range from {
		if _, ok := to[key]; !ok {
			patch[key] = nil
		}
	}
	for key, v := range to {
		old, wasObject := from[key].(map[string]any)
		if object, ok := v.(map[string]any); ok && wasObject {
			if inner := mergePatch(old, object); len(inner) > 0 {
				patch[key] = inner
			}
		} else if !reflect.DeepEqual(from[key], v) {
			patch[key] = v
		}
	}
	return patch
}
