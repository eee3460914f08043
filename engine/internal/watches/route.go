package watches

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/owners"
	"github.com/watchwright/watchwright/internal/report"
)

// router turns one watch's events into keys: it applies the when rule, and finds the owner.
//
// Routing trusts labels, annotations and owner references, because a key only asks a handler to look. Code that
// adopts or deletes an object must check UIDs.
type router struct {
	*watch
	// term is the term of leadership that the router serves. Events after its end are dropped.
	term context.Context
	// leading also ends with the watch.
	leading context.Context
	// route describes how the owner is found, for explain.
	route   string
	through *through // nil unless the owner is several hops away
	backlog ruleBacklog
}

func newRouter(leading, term context.Context, w *watch) *router {
	r := &router{watch: w, leading: leading, term: term}
	switch owner := w.Owner; {
	case owner == nil:
		r.route = "itself"
	case owner.Annotation != "":
		r.route = "annotation " + owner.Annotation
	case owner.Label != "":
		r.route = "label " + owner.Label
	case len(owner.Through) > 0:
		var kinds []string
		for _, hop := range owner.Through {
			kinds = append(kinds, hop.Kind)
		}
		r.route, r.through = "through "+strings.Join(kinds, ", "), newThrough(r)
	default:
		r.route = "controller reference"
	}
	return r
}

// failure says why owners cannot be found, or is empty.
func (r *router) failure() string {
	if r.through == nil {
		return ""
	}
	r.through.mu.Lock()
	defer r.through.mu.Unlock()
	return r.through.failure
}

// onEvent queues the key that an event routes to. After a change of owner it queues the old and the new owner. It
// must not be called concurrently.
func (r *router) onEvent(e cache.Event) {
	if r.through != nil {
		r.through.count(e.New, 1)
		defer r.through.count(e.Old, -1)
	}
	r.routeEvent(e, "")
}

// routeEvent applies the when rule to an event, and delivers the key that it routes to. If only is set, just that
// handler gets the key. A replay or a resync calls it directly, because it changes nothing in the store.
func (r *router) routeEvent(e cache.Event, only string) {
	if r.term.Err() != nil {
		return
	}
	entry := e.Entry()
	cause := object.Cause{
		Event: e.Type, Watch: r.Name, Route: r.route,
		Object:  object.NewKey(r.GroupVersionKind(), entry.Namespace(), entry.Name()),
		Backlog: e.Listed, Created: entry.Created(), Only: only,
	}
	if only == "" && (e.Type == object.Add || e.Type == object.Update && !e.Listed) {
		cause.Version = entry.Version()
	}

	next, dropReason := r.targetKey(entry)
	moved := false
	if e.Type == object.Update && r.Owner != nil {
		if before, missed := r.targetKey(e.Old); before != next {
			moved = true
			if missed == "" {
				r.send(before, cause)
			}
		}
	}
	switch {
	case dropReason != "":
		r.drop(cause, dropReason)
	case moved || r.when == nil || e.Type != object.Add && e.Type != object.Update || r.informer.Load().Degraded():
		r.send(next, cause)
	default:
		r.filter(candidate{e.Old, e.New, next, cause})
	}
}

func (r *router) send(next object.Key, cause object.Cause) {
	if r.through != nil {
		r.through.send(next, cause)
	} else {
		r.deliver(next, cause)
	}
}

func (r *router) drop(cause object.Cause, why string) {
	r.set.History.Add(observe.Step{Outcome: report.Dropped, Cause: cause, Detail: why})
}

// targetKey returns the key that an entry points to, or why there is none. For a route through other kinds it returns the
// key of the first hop.
func (r *router) targetKey(entry *store.Entry) (key object.Key, dropReason string) {
	owner, namespace, name := r.Owner, entry.Namespace(), entry.Name()
	kind := r.Subject()
	switch {
	case owner == nil:
		return object.NewKey(kind, namespace, name), ""
	case owner.Label != "":
		if name = entry.Labels().Get(owner.Label); name == "" {
			return key, "no such label"
		}
	case owner.Annotation != "":
		meta, err := entry.Metadata()
		if err != nil {
			return key, err.Error()
		}
		if name = meta.Annotations[owner.Annotation]; name == "" {
			return key, "no such annotation"
		}
		if before, after, ok := strings.Cut(name, "/"); ok {
			namespace, name = before, after
		}
		if !owners.ValidName(name) || namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
			return key, "the annotation is not namespace/name or name"
		}
	default:
		ref, ok := entry.Controller()
		if !ok {
			return key, owners.ErrNoController.Error()
		}
		if r.through != nil {
			kind = owner.Through[0].GroupVersionKind()
		}
		if err := owners.Expect(ref, kind); err != nil {
			return key, err.Error()
		}
		if name = ref.Name; !owners.ValidName(name) {
			return key, "the controller reference has no usable name"
		}
		if r.through != nil {
			return object.NewKey(kind, namespace, name), ""
		}
	}
	return r.ownerKey(namespace, name)
}

func (r *router) ownerKey(namespace, name string) (key object.Key, dropReason string) {
	kind := r.Subject()
	switch {
	case !r.conn.Kinds.Namespaced(kind.GroupKind()):
		namespace = ""
	case namespace == "":
		return key, fmt.Sprintf("nothing names the namespace of %s %s", kind.Kind, name)
	}
	return object.NewKey(kind, namespace, name), ""
}
