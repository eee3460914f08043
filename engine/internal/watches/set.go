// Package watches runs the named watches: it routes their events to keys, backfills their labels, and applies each
// change to the spec as a diff.
//
// An unchanged watch is not touched. A changed one is started beside its last working version, which keeps feeding
// handlers until the new one has synced. A handler whose config has changed as well waits for the new one, because that
// config was not written for the objects that the old version selects.
package watches

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine/internal/leader"
	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/expression"
	"github.com/watchwright/watchwright/internal/object"
)

// Config is what every watch shares.
type Config struct {
	Shard   object.Shard
	Log     *slog.Logger
	History *observe.History
	Metrics *observe.Metrics
	// Meter, if not nil, runs the when rules.
	Meter  *expression.Meter
	Leader *leader.Elector
	Queues interface {
		// Deliver queues a key for a handler. It must not block.
		Deliver(handler string, key object.Key, cause object.Cause)
	}
	// Changed is notified when a watch changes state. Its receiver must call Advance.
	Changed async.Signal
	// Active, if not nil, is notified of each event.
	Active async.Signal
}

// Set holds the running watches. It is safe for concurrent use.
type Set struct {
	Config
	running sync.WaitGroup

	mu      sync.Mutex
	entries map[string]*entry
	// byHandler holds the entries of which some version has fed a handler, so that a reconcile does not look at all the others.
	byHandler map[feed]sets.Set[*entry]
	// spec holds the definitions of the last Apply.
	spec    []Definition
	stopped bool
	// advanced is closed by the next Advance. It is nil while nobody waits.
	advanced chan struct{}
}

// feed stands for a handler's watches in the spec, or for those that it has started.
type feed struct {
	handler  string
	onDemand bool
}

type entry struct {
	// feeds says where the entry is in byHandler.
	feeds   []feed
	current *watch
	// previous is the last version that worked. It runs until current does.
	previous *watch
	// reconfigured names the handlers whose config has changed since previous was in the spec.
	reconfigured sets.Set[string]
	logged       cache.Status
}

// previousFeeds reports whether a handler may work on what the previous version selects.
func (e *entry) previousFeeds(handler string) bool {
	return e.previous != nil && slices.Contains(e.previous.Handlers, handler) && !e.reconfigured.Has(handler)
}

// excused reports whether the entry is a member that fails. One broken kind must not pause a handler for hundreds of others.
func (e *entry) excused() bool {
	return e.current.wildcard != "" && e.previous == nil && e.current.status().Failing()
}

// NewSet returns an empty set.
func NewSet(config Config) *Set {
	return &Set{Config: config, entries: map[string]*entry{}, byHandler: map[feed]sets.Set[*entry]{}}
}

// Apply replaces the spec's watches with these. It leaves the watches that handlers started. reconfigured names the
// handlers that the same spec gives a new config.
func (s *Set) Apply(definitions []Definition, reconfigured []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		s.spec = definitions
		s.apply(reconfigured)
	}
}

func (s *Set) apply(reconfigured []string) {
	wanted := sets.New[string]()
	putAll := func(definitions []Definition) {
		for _, d := range definitions {
			s.put(d)
			wanted.Insert(d.Name)
		}
	}
	putAll(s.spec)
	putAll(s.members())
	for name, e := range s.entries {
		if !e.current.OnDemand && !wanted.Has(name) {
			s.remove(name)
		} else if e.previous != nil {
			e.reconfigured.Insert(reconfigured...)
		}
	}
}

// Put starts or replaces one watch.
func (s *Set) Put(d Definition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put(d)
}

// Remove stops one watch.
func (s *Set) Remove(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(name)
}

// Stop stops every watch for good, and waits for them.
func (s *Set) Stop() {
	s.mu.Lock()
	s.stopped = true
	for name := range s.entries {
		s.remove(name)
	}
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Set) put(d Definition) {
	e := s.entries[d.Name]
	var last *watch
	switch {
	case s.stopped, e != nil && e.current.same(d):
		return
	case e == nil:
		e = &entry{}
		s.entries[d.Name] = e
	case d.AllKinds(), e.current.AllKinds():
		// A wildcard has no cache to keep running. Its members have their own previous versions.
		last = e.current
		e.stopPrevious()
		last.stop()
	case e.previous != nil && e.previous.same(d):
		// The change was reverted before it had synced.
		e.current.stop()
		e.current, e.previous = e.previous, nil
		e.current.superseded.Store(false)
		s.Changed.Notify()
		return
	case e.previous != nil:
		e.current.stop()
	default:
		e.previous, e.reconfigured = e.current, sets.New[string]()
		e.previous.superseded.Store(true)
	}
	for _, handler := range d.Handlers {
		if f := (feed{handler, d.OnDemand}); !slices.Contains(e.feeds, f) {
			e.feeds = append(e.feeds, f)
			if s.byHandler[f] == nil {
				s.byHandler[f] = sets.New[*entry]()
			}
			s.byHandler[f].Insert(e)
		}
	}
	s.Metrics.AddWatch(d.Name, d.Backfill != nil)
	ctx, stop := context.WithCancel(context.Background())
	w := &watch{Definition: d, set: s, stop: stop, log: s.Log.With("watch", d.Name), ownerScopeGuessed: async.NewSignal()}
	w.inherit(last)
	e.current = w
	s.running.Go(func() { w.run(ctx) })
	s.Changed.Notify()
}

func (s *Set) remove(name string) {
	e := s.entries[name]
	if e == nil {
		return
	}
	e.stopPrevious()
	e.current.stop()
	delete(s.entries, name)
	for _, f := range e.feeds {
		if s.byHandler[f].Delete(e).Len() == 0 {
			delete(s.byHandler, f)
		}
	}
	s.Metrics.RemoveWatch(name)
	s.Changed.Notify()
}

func (e *entry) stopPrevious() {
	if e.previous != nil {
		e.previous.stop()
		e.previous = nil
	}
}

// canTakeOver reports whether a watch's previous version can be stopped. A previous version that is not working is
// kept only until this one has acquired its informer, which the two may share.
func (w *watch) canTakeOver(previous *watch, leading bool) bool {
	started := w.informer.Load() != nil && (w.routing.Load() || len(w.Handlers) == 0 || !leading)
	// A wildcard can fill a budget by itself, and then has no room for two versions of a member.
	return started && (w.ready() || !previous.ready() || w.wildcard != "" && w.status().OverLimit)
}

// Advance stops the previous versions whose successors are ready, and logs each change of state once.
func (s *Set) Advance() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.advanced != nil {
		close(s.advanced)
		s.advanced = nil
	}
	leading := s.Leader.Term() != nil
	for name, e := range s.entries {
		if e.previous != nil && e.current.canTakeOver(e.previous, leading) {
			e.previous.successor.Store(e.current.informer.Load())
			e.stopPrevious()
		}
		status := e.current.status()
		if status.State == e.logged.State && status.Failing() == e.logged.Failing() && (!status.Partial || status == e.logged) {
			continue
		}
		e.logged = status
		level := slog.LevelInfo
		switch {
		case status.Reason == "" && !status.Current():
			level = slog.LevelDebug
		case status.Reason != "" && !e.current.ready() || status.State == cache.Degraded || status.Partial:
			level = slog.LevelWarn
		}
		s.Log.Log(context.Background(), level, "watch changed state", "watch", name, "state", status.State, "reason", status.Reason)
	}
}

// Hold says what a handler must wait for.
type Hold struct {
	// Watches pause the handler in every namespace.
	Watches []string
	// Namespaces are those in which one of the handler's watches fails, while it works in others.
	Namespaces []string
}

// Holding returns the holds by handler name, with their lists sorted.
func (s *Set) Holding() map[string]Hold {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := map[string]Hold{}
	for name, e := range s.entries {
		if e.current.OnDemand || e.excused() {
			continue
		}
		for _, handler := range e.current.Handlers {
			hold, w := held[handler], e.current
			if !w.ready() && e.previousFeeds(handler) {
				w = e.previous
			}
			switch {
			case !w.ready():
				hold.Watches = append(hold.Watches, name)
			case w.status().Partial:
				hold.Namespaces = append(hold.Namespaces, w.informer.Load().FailingNamespaces()...)
			default:
				continue
			}
			held[handler] = hold
		}
	}
	for handler, hold := range held {
		slices.Sort(hold.Watches)
		slices.Sort(hold.Namespaces)
		held[handler] = Hold{hold.Watches, slices.Compact(hold.Namespaces)}
	}
	return held
}

// Routing reports whether the spec's watches that feed a handler are ready, and have queued all that they hold.
func (s *Set) Routing(handler string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	routes := func(w *watch) bool { return w.ready() && w.routing.Load() && w.unfiltered() == 0 }
	for e := range s.byHandler[feed{handler: handler}] {
		if !slices.Contains(e.current.Handlers, handler) || e.excused() {
			continue
		}
		if routing := routes(e.current) || e.previousFeeds(handler) && routes(e.previous); !routing {
			return false
		}
	}
	return true
}

// Replay queues every key of a handler's watches again.
func (s *Set) Replay(handler string) {
	for _, w := range s.feeding(handler) {
		w.requeue(object.Add, handler)
	}
}

// feeding returns the running versions, old ones too, that feed a handler.
func (s *Set) feeding(handler string) []*watch {
	return append(s.versions(feed{handler, false}), s.versions(feed{handler, true})...)
}

func (s *Set) versions(f feed) []*watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	var watches []*watch
	for e := range s.byHandler[f] {
		if slices.Contains(e.current.Handlers, f.handler) {
			watches = append(watches, e.current)
		}
		if e.previousFeeds(f.handler) {
			watches = append(watches, e.previous)
		}
	}
	return watches
}
