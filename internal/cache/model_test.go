package cache

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/kinds"
)

var seeds = flag.Int("seeds", 1000, "how many random histories TestNoReadGoesBackInTime tries")

// The test plays the server, the reflectors and the handlers, one step at a time and in a random order. Other steps happen
// while a request is on its way. Each read must return a state that is no older than the newest that the process knew of.
func TestNoReadGoesBackInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cached, live int
		for seed := range *seeds {
			m := newModel(t, uint64(seed))
			for range 60 {
				m.step()
			}
			cached, live = cached+m.reads-m.liveReads, live+m.liveReads
		}
		if cached < live/4 {
			t.Errorf("the caches answered only %d reads, and the server %d", cached, live)
		}
	})
}

var (
	modelResource = kinds.Resource{Kind: schema.GroupVersionKind{Version: "v1", Kind: "Secret"}, Plural: "secrets", Namespaced: true}
	modelNames    = []string{"a", "b"}
	modelLabels   = []map[string]string{{}, {"app": "x"}, {"app": "y"}}
	modelQueries  = []string{"", "app", "app=x"}
)

// state is one version of an object. It is nil for an object that does not exist.
type state = *metav1.PartialObjectMetadata

type model struct {
	Source // The model serves gets and lists. No informer watches by itself.
	t      *testing.T
	random *rand.Rand
	pool   *Pool
	caches []*modelCache
	// history holds the server's objects at each resourceVersion.
	history []map[string]state
	// known is, for each name, a resourceVersion that the process knows the object to have reached.
	known map[string]int
	// These hold resourceVersions: those that were once in known, those of our creates and patches, and those of excuse.
	learnt, written, excused map[int]bool
	inFlight                 int
	reads, liveReads         int
	trace                    []string
}

type modelCache struct {
	*reflector
	// at is the resourceVersion of the last event or, while listing, that of the list. It is -1 until the server has read it.
	at      int
	listing bool
	late    map[string]bool // by name: see excuse
}

func newModel(t *testing.T, seed uint64) *model {
	m := &model{Source: Clients{}, t: t, random: rand.New(rand.NewPCG(seed, 0)), history: []map[string]state{{}, {}}, known: map[string]int{}}
	m.learnt, m.written, m.excused = map[int]bool{}, map[int]bool{}, map[int]bool{}
	m.pool = &Pool{Source: m, ServeStale: m.random.IntN(3) == 0}
	m.log("seed %d, ServeStale %t", seed, m.pool.ServeStale)
	kind := modelResource.Kind
	for n := range 1 + m.random.IntN(2) {
		i := m.pool.newInformer(Scope{Kind: kind, Labels: pick(m, modelQueries), MetadataOnly: m.random.IntN(2) == 0})
		m.log("cache %d selects %q, metadataOnly %t", n, i.scope.Labels, i.scope.MetadataOnly)
		packer := store.NewPacker(kind, store.JSON(store.Options{Kind: kind}))
		r := &reflector{informer: i, ctx: t.Context(), session: &session{resource: modelResource, metadataOnly: i.scope.MetadataOnly, packer: packer}}
		i.reflectors[""], i.serving = r, true
		c := &modelCache{reflector: r, late: map[string]bool{}}
		i.Subscribe(&Listener{OnEvent: func(e Event) {
			if e.New != nil {
				m.excuse(c, e.New.Name(), number(e.New.Version()), e.Old == nil, e.Listed)
				m.learn(e.New.Name(), number(e.New.Version()))
			}
		}})
		m.pool.shelves.add(i)
		m.caches = append(m.caches, c)
		m.beginList(n)
	}
	return m
}

func pick[T any](m *model, choices []T) T { return choices[m.random.IntN(len(choices))] }

func number(version string) int {
	n, _ := strconv.Atoi(version)
	return n
}

func matches(selector labels.Selector, s state) bool {
	return s != nil && selector.Matches(labels.Set(s.Labels))
}

func (m *model) now() int { return len(m.history) - 1 }

func (m *model) learn(name string, version int) {
	if version >= m.known[name] {
		m.known[name], m.learnt[version] = version, true
	}
}

// excuse allows the one way back in time. A cache keeps no record of an object that it neither holds nor selects, unless the
// process wrote it. So a state that is new to the process, and that brings the object into the cache, may be an old one.
func (m *model) excuse(c *modelCache, name string, version int, entering, listed bool) {
	newest := m.known[name]
	if entering {
		c.late[name] = (listed || c.informer.scope.filtered()) && !matches(c.informer.labels, m.history[newest][name]) && !m.written[newest]
	}
	if c.late[name] && version < newest && (listed || !m.learnt[version]) {
		m.excused[version] = true
	}
}

func (m *model) log(format string, args ...any) {
	m.trace = append(m.trace, strings.Repeat("  ", m.inFlight)+fmt.Sprintf(format, args...))
}

func (m *model) step() {
	switch n, cache := m.random.IntN(20), m.random.IntN(len(m.caches)); {
	case n < 2:
		m.change("another writer", pick(m, modelNames), true)
	case n < 5:
		m.write(pick(m, modelNames))
	case n < 9:
		m.get(pick(m, modelNames))
	case n < 12:
		m.list(selector(m.t, pick(m, modelQueries)))
	case n == 12 && m.random.IntN(3) == 0:
		m.beginList(cache)
	default:
		m.advance(cache)
	}
}

// travel is the time that a request or a reply takes.
func (m *model) travel() {
	m.inFlight++
	for m.inFlight < 3 && m.random.IntN(2) == 0 {
		m.step()
	}
	m.inFlight--
}

// change creates, updates or deletes an object on the server.
func (m *model) change(who, name string, mayDelete bool) (before, after state) {
	objects, version := maps.Clone(m.history[m.now()]), strconv.Itoa(m.now()+1)
	if before = objects[name]; before == nil || !mayDelete || m.random.IntN(3) > 0 {
		after = &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: name, UID: types.UID(version), ResourceVersion: version, Labels: pick(m, modelLabels),
		}}
		if before != nil {
			after.UID = before.UID
		}
		m.log("%s writes %s at %s: uid %s, %v", who, name, version, after.UID, after.Labels)
	} else {
		m.log("%s deletes %s at %s", who, name, version)
	}
	objects[name] = after
	m.history = append(m.history, objects)
	return before, after
}

func (m *model) write(name string) {
	// A delete names a UID, which the process must have read.
	read, stored := m.history[m.known[name]][name], m.history[m.now()][name]
	before, after := m.change("the process", name, read != nil && stored != nil && read.UID == stored.UID)
	version, written := m.now(), Observation{Namespace: "ns", Name: name}
	if after == nil {
		written.UID, written.Deleted = before.UID, true
	} else {
		written.UID, written.Version, written.Labels, written.Object = after.UID, after.ResourceVersion, labels.Set(after.Labels), after
	}
	m.travel()
	m.log("the write at %d returns", version)
	m.pool.RecordWrite(modelResource.Kind, written)
	for _, c := range m.caches {
		if after != nil && c.informer.CachedUID("ns", name) == "" {
			m.excuse(c, name, version, true, false)
		}
	}
	m.written[version] = after != nil
	m.learn(name, version)
}

func (m *model) beginList(n int) {
	m.log("cache %d starts to list", n)
	c := m.caches[n]
	c.synced, c.listing, c.at = false, true, -1
	c.beginListing()
	c.streaming = true
}

// advance gives a cache its list, or else the next event or a bookmark.
func (m *model) advance(n int) {
	c := m.caches[n]
	switch selected := c.informer.labels; {
	case c.at < 0:
		c.at = m.now()
	case c.listing:
		m.log("cache %d gets its list at %d", n, c.at)
		var items []any
		for _, name := range modelNames {
			if s := m.history[c.at][name]; matches(selected, s) {
				items = append(items, c.collect(s))
			}
		}
		c.listing = false
		_ = c.Replace(items, strconv.Itoa(c.at)) // These methods never fail.
	case c.at == m.now() || m.random.IntN(8) == 0:
		m.log("cache %d gets a bookmark at %d", n, c.at)
		_ = c.Bookmark(strconv.Itoa(c.at))
	default:
		c.at++
		for _, name := range modelNames {
			switch before, after := m.history[c.at-1][name], m.history[c.at][name]; {
			case before == after:
			case matches(selected, after):
				m.log("cache %d gets %s at %d", n, name, c.at)
				_ = c.Update(after)
			case matches(selected, before):
				m.log("cache %d loses %s at %d", n, name, c.at)
				last := before.DeepCopy()
				last.ResourceVersion = strconv.Itoa(c.at)
				_ = c.Delete(last)
				m.learn(name, c.at)
			}
		}
	}
}

// ask returns the server's objects at some time between a request and its reply.
func (m *model) ask() (objects map[string]state, version int) {
	m.liveReads++
	m.travel()
	version = m.now()
	m.log("the server answers at %d", version)
	m.travel()
	return m.history[version], version
}

func (m *model) Get(_ context.Context, _ Selection, name string) (runtime.Object, error) {
	if objects, _ := m.ask(); objects[name] != nil {
		return objects[name], nil
	}
	return nil, nil
}

func (m *model) List(_ context.Context, s Selection, _ metav1.ListOptions, visit func(runtime.Object) error) (metav1.ListInterface, error) {
	objects, version := m.ask()
	for _, name := range modelNames {
		if matches(selector(m.t, s.Labels), objects[name]) {
			_ = visit(objects[name])
		}
	}
	return &metav1.ListMeta{ResourceVersion: strconv.Itoa(version)}, nil
}

func (m *model) readOptions() ReadOptions {
	m.reads++
	return ReadOptions{Need: Need{MetadataOnly: m.random.IntN(2) == 0}, Live: m.random.IntN(8) == 0, TrustMiss: m.random.IntN(2) == 0}
}

func (m *model) get(name string) {
	since, opts, listing := m.known[name], m.readOptions(), m.listing()
	m.log("get %s, %+v", name, opts)
	entry, live, err := m.pool.Reader(modelResource).Get(m.t.Context(), "ns", name, opts)
	if err != nil {
		m.t.Fatal(err)
	}
	m.check(name, since, entry, func(s state) bool {
		// A trusted miss says only that some cache does not select the object.
		return s == nil || opts.TrustMiss && !live && slices.ContainsFunc(m.caches, func(c *modelCache) bool { return !matches(c.informer.labels, s) })
	}, live && !listing)
}

func (m *model) list(query labels.Selector) {
	since, found, opts := maps.Clone(m.known), map[string]*store.Entry{}, m.readOptions()
	listing := m.listing()
	m.log("list %q, %+v", query, opts)
	live, err := m.pool.Reader(modelResource).List(m.t.Context(), Query{Namespace: "ns", Labels: query}, opts, func(entry *store.Entry) bool {
		if found[entry.Name()] != nil || !query.Matches(entry.Labels()) {
			m.t.Fatalf("%s is listed twice, or does not match:\n%s", entry.Name(), strings.Join(m.trace, "\n"))
		}
		found[entry.Name()] = entry
		return true
	})
	if err != nil {
		m.t.Fatal(err)
	}
	for _, name := range modelNames {
		m.check(name, since[name], found[name], func(s state) bool { return !matches(query, s) }, live && !listing)
	}
}

func (m *model) listing() bool {
	return slices.ContainsFunc(m.caches, func(c *modelCache) bool { return c.listing })
}

// check looks for a time, from since on, at which a read's result was true. A miss has no resourceVersion, so it teaches the
// process something only if it is the server's, and if the caches knew of the object before the request was sent.
func (m *model) check(name string, since int, got *store.Entry, missing func(state) bool, missCounts bool) {
	result := "nothing"
	if got != nil {
		result = "version " + got.Version()
	}
	m.log("the read of %s returns %s", name, result)
	if got != nil && m.excused[number(got.Version())] {
		return
	}
	for version := since; version <= m.now(); version++ {
		if s := m.history[version][name]; got == nil && missing(s) || got != nil && s != nil && s.ResourceVersion == got.Version() {
			if got != nil || missCounts && m.known[name] == since {
				m.learn(name, version)
			}
			return
		}
	}
	m.t.Errorf("a read of %s is older than %d:\n%s", name, since, strings.Join(m.trace, "\n"))
}
