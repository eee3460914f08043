package watches

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/kinds"
)

// A wildcard is a watch whose kind is "*". It has no cache, and only follows the kinds of its API group. For each of those the
// set runs a member: an ordinary watch named NAME[Kind], which starts, changes and stops as if the spec listed it.

// groupPoll is the period of discovery for a wildcard that does not watch CRDs.
const groupPoll = 5 * time.Second

func (d Definition) memberName(kind string) string { return d.Name + "[" + kind + "]" }

// member returns a wildcard's definition for one of its kinds.
func (d Definition) member(kind schema.GroupVersionKind) Definition {
	d.wildcard, d.Name, d.Optional, d.scope.Kind = d.Name, d.memberName(kind.Kind), true, kind
	d.APIVersion, d.Kind = kind.ToAPIVersionAndKind()
	d.Await(d.kinds)
	return d
}

// followGroup keeps a wildcard's members in line with the server.
func (w *watch) followGroup(ctx context.Context) {
	w.routing.Store(true) // It has no objects of its own to queue.
	for group := w.GroupVersionKind().Group; ; {
		switch err := w.discover(ctx); {
		case err != nil:
		case kinds.IsBuiltInGroup(group):
			return
		case w.conn.Limits.Watches == 0: // A team may not watch CRDs, and would spend its budget on trying.
			w.conn.AwaitGroup(ctx, group, func() (bool, error) { return false, w.discover(ctx) })
		}
		if !async.Sleep(ctx, groupPoll) {
			return
		}
	}
}

// discover leaves the members as they are if the server cannot be asked.
func (w *watch) discover(ctx context.Context) error {
	served, err := w.conn.Kinds.Matching(ctx, w.GroupVersionKind(), w.scope.PerNamespace())
	s := w.set
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	status := cache.Status{State: cache.Synced}
	switch {
	case errors.Is(err, kinds.ErrNotServed):
		status, err = cache.Status{State: cache.WaitingForKind, Reason: err.Error(), Absent: true}, nil
	case err != nil && len(w.served) == 0:
		status = cache.Status{State: cache.Syncing, Reason: err.Error()}
	case err != nil:
		status.Reason, served = err.Error(), w.served
	}
	if !slices.Equal(served, w.served) {
		for _, old := range w.served {
			if !slices.ContainsFunc(served, func(r kinds.Resource) bool { return r.Kind.Kind == old.Kind.Kind }) {
				s.withdraw(w.memberName(old.Kind.Kind))
			}
		}
		w.served = served
		s.apply(nil)
	}
	w.awaiting.Store(&status)
	s.Changed.Notify()
	return err
}

// withdraw has a member that is about to stop tell its handlers that its objects have left.
func (s *Set) withdraw(member string) {
	if e := s.entries[member]; e != nil {
		e.current.withdrawn.Store(true)
	}
}

// inherit starts a wildcard with the kinds that its last version had found, so that the members change with it in one step.
func (w *watch) inherit(last *watch) {
	if last != nil && w.AllKinds() && w.conn == last.conn && w.APIVersion == last.APIVersion && w.scope.PerNamespace() == last.scope.PerNamespace() {
		w.served = last.served
	}
}

// members returns those of the spec's wildcards that fit in the budget for watches. The running ones go first, so that a new
// CRD stops nothing. The caller must hold s.mu.
func (s *Set) members() (all []Definition) {
	var running, added []Definition
	used := 0
	for _, d := range s.spec {
		if !d.AllKinds() {
			used += max(len(d.Namespaces), 1)
			continue
		}
		for _, resource := range s.entries[d.Name].current.served {
			if member := d.member(resource.Kind); s.entries[member.Name] != nil {
				running = append(running, member)
			} else {
				added = append(added, member)
			}
		}
	}
	leftOut := map[string]int64{}
	for _, d := range append(running, added...) {
		if used += max(len(d.Namespaces), 1); d.conn.Limits.Watches > 0 && used > d.conn.Limits.Watches {
			leftOut[d.wildcard]++
			s.withdraw(d.Name)
		} else {
			all = append(all, d)
		}
	}
	for _, d := range s.spec {
		s.entries[d.Name].current.leftOut.Store(leftOut[d.Name])
	}
	return all
}

func (w *watch) overBudget(leftOut int64) cache.Status {
	return cache.Status{State: cache.Failed, OverLimit: true, Reason: fmt.Sprintf(
		"the spec's budget of %d open watches is used up, which leaves out %d of the group's kinds", w.conn.Limits.Watches, leftOut)}
}

// Version returns the one in which a wildcard that feeds a handler watches a kind, or "" if none does. The set may be nil.
func (s *Set) Version(handler string, kind schema.GroupKind) string {
	if s == nil {
		return ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.spec {
		if d.AllKinds() && d.Covers(kind) && slices.Contains(d.Handlers, handler) {
			if e := s.entries[d.memberName(kind.Kind)]; e != nil {
				return e.current.GroupVersionKind().Version
			}
		}
	}
	return ""
}
