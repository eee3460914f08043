package cache

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
)

// liveRead tells the caches of a kind what one GET or LIST found, and what it did not, so that a later cached read
// cannot go back in time.
type liveRead struct {
	pool *Pool
	kind schema.GroupVersionKind
	// informers are those that can tell which of their objects match the read's field selector.
	informers []*Informer
	sent      time.Time
	// expected holds the objects that the caches knew of before the request, and that it has not returned so far.
	// An object that a cache learns of later may be newer than the reply, so its absence would prove nothing.
	expected map[types.NamespacedName][]types.UID
	query    Query
}

// beginLiveRead must be called before the request is sent. An empty name means a list.
func (p *Pool) beginLiveRead(kind schema.GroupVersionKind, name string, q Query) *liveRead {
	l := &liveRead{pool: p, kind: kind, expected: map[types.NamespacedName][]types.UID{}, query: q}
	for _, i := range p.of(kind, q.Namespace, cmp.Or(name, requiredName(q.Fields))) {
		if q.Fields != "" && q.Fields != i.scope.Fields {
			continue
		}
		l.informers = append(l.informers, i)
		for name, uid := range i.known(name, q) {
			if !slices.Contains(l.expected[name], uid) {
				l.expected[name] = append(l.expected[name], uid)
			}
		}
	}
	l.sent = time.Now()
	return l
}

// known returns the UIDs of the matching objects that the informer holds, or is waiting to receive.
func (i *Informer) known(name string, q Query) map[types.NamespacedName]types.UID {
	i.mu.Lock()
	defer i.mu.Unlock()
	uids := map[types.NamespacedName]types.UID{}
	if name != "" {
		key := types.NamespacedName{Namespace: q.Namespace, Name: name}
		if p, _ := i.freshness.recall(key); p.Name != "" {
			uids[key] = p.UID
		} else if entry := i.store.Get(q.Namespace, name); entry != nil {
			uids[key] = entry.UID()
		}
		return uids
	}
	// A label index pays off only in a cache that could answer such queries.
	for _, entry := range i.matching(q, covers(i.labels, q.Labels)) {
		uids[types.NamespacedName{Namespace: entry.Namespace(), Name: entry.Name()}] = entry.UID()
	}
	expect := func(key types.NamespacedName, state Observation) {
		if state.Name != "" && q.inNamespace(key.Namespace) && (state.Labels == nil || q.Labels.Matches(state.Labels)) {
			uids[key] = state.UID
		}
	}
	for key, p := range i.freshness.pending {
		expect(key, p.Observation)
	}
	if len(i.freshness.aside) > 0 && i.awaitsFirstList() { // That may bring any of them.
		for key, p := range i.freshness.aside {
			expect(key, p.Observation)
		}
	}
	return uids
}

// awaitsFirstList needs the caller to hold i.mu.
func (i *Informer) awaitsFirstList() bool {
	for _, r := range i.reflectors {
		if !r.listed {
			return true
		}
	}
	return false
}

// found records an object of the reply.
func (l *liveRead) found(obj runtime.Object) {
	if len(l.pool.of(l.kind, "", "")) == 0 {
		return
	}
	meta, err := rawjson.Meta(obj)
	if err != nil {
		return // The caller finds that out when it decodes the object.
	}
	seen := Observation{Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, Version: meta.ResourceVersion, Labels: labels.Set(meta.Labels)}
	seen.Deleted = meta.DeletionTimestamp != nil
	delete(l.expected, nameOf(seen))
	in := newRound()
	for _, i := range l.pool.of(l.kind, seen.Namespace, seen.Name) {
		i.expectSeen(in, seen, sighting{sent: l.sent})
	}
}

// complete records that the objects not found do not exist or, after a list, do not match its selector at its
// resourceVersion.
func (l *liveRead) complete(listVersion string) {
	for name, uids := range l.expected {
		in := newRound()
		for _, i := range l.informers {
			i.expectMissing(in, name, uids, l.query.Labels, listVersion)
		}
	}
}
