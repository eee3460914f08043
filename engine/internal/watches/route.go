package watches

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine/internal/cache"
	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/engine/internal/store"
	"github.com/watchwright/watchwright/internal/celrule"
	"github.com/watchwright/watchwright/internal/report"
	"github.com/watchwright/watchwright/watchconfig"
)

// RouterConfig is what a router works with.
type RouterConfig struct {
	Watch watchconfig.Watch
	// When is the compiled rule, or nil.
	When *celrule.Rule
	// Degraded reports whether the cache lacks the fields that When would read.
	Degraded func() bool
	Reader   cache.Reader
	Log      *slog.Logger
	History  *observe.History
	// Deliver takes each key. It must not block.
	Deliver func(object.Key, object.Cause)
}

// Router routes one watch's events. Event must not be called concurrently.
type Router struct {
	RouterConfig
	route   string
	through *through // nil unless the owner is several hops away
}

// NewRouter returns a router. It routes through other kinds only while Run runs.
func NewRouter(config RouterConfig) *Router {
	r := &Router{RouterConfig: config}
	switch owner := config.Watch.Owner; {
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

// Run does the routing that needs reads, until ctx ends.
func (r *Router) Run(ctx context.Context) {
	if r.through != nil {
		r.through.run(ctx)
	}
}

// Trouble says why owners cannot be found, or is empty.
func (r *Router) Trouble() string {
	if r.through == nil {
		return ""
	}
	r.through.mu.Lock()
	defer r.through.mu.Unlock()
	return r.through.trouble
}

// Event queues what a change bears on: after a change of owner, the old one and the new.
func (r *Router) Event(e cache.Event) {
	if r.through != nil {
		r.through.count(e.New, 1)
		defer r.through.count(e.Old, -1)
	}
	r.Requeue(e, "")
}

// Requeue is Event for something that changed nothing in the store, and may be meant for one handler only.
func (r *Router) Requeue(e cache.Event, only string) {
	entry := e.Entry()
	cause := object.Cause{
		Event: e.Type, Watch: r.Watch.Name, Route: r.route,
		Object:  object.NewKey(r.Watch.GroupVersionKind(), entry.Namespace(), entry.Name()),
		Backlog: e.Listed, Created: entry.Created(), Only: only,
	}
	if only == "" && (e.Type == object.Add || e.Type == object.Update && !e.Listed) {
		cause.Version = entry.Version()
	}

	next, miss := r.next(entry)
	moved := false
	if e.Type == object.Update && r.Watch.Owner != nil {
		if before, missed := r.next(e.Old); before != next {
			moved = true
			if missed == "" {
				r.send(before, cause)
			}
		}
	}
	if miss == "" && !moved {
		// The rule only saves work, so in any doubt the event passes.
		pass, err := r.judge(e)
		if cause.Unjudged = err != nil; err == nil && !pass {
			miss = "when is false"
		}
	}
	if miss != "" {
		r.drop(cause, miss)
	} else {
		r.send(next, cause)
	}
}

func (r *Router) send(next object.Key, cause object.Cause) {
	if r.through != nil {
		r.through.send(next, cause)
	} else {
		r.Deliver(next, cause)
	}
}

func (r *Router) drop(cause object.Cause, why string) {
	r.History.Add(observe.Step{Outcome: report.Dropped, Cause: cause, Detail: why})
}

// next returns the key that an entry points to, or why there is none. For a route through other kinds,
// that is the first of them.
func (r *Router) next(entry *store.Entry) (key object.Key, miss string) {
	owner, namespace, name := r.Watch.Owner, entry.Namespace(), entry.Name()
	kind := r.Watch.Subject()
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
		if !ValidName(name) || namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
			return key, "the annotation is not namespace/name or name"
		}
	default:
		ref, ok := entry.Controller()
		if !ok {
			return key, ErrNoController.Error()
		}
		if r.through != nil {
			kind = owner.Through[0].GroupVersionKind()
		}
		if err := expect(ref, kind); err != nil {
			return key, err.Error()
		}
		if name = ref.Name; !ValidName(name) {
			return key, "the controller reference has no usable name"
		}
		if r.through != nil {
			return object.NewKey(kind, namespace, name), ""
		}
	}
	return r.ownerKey(namespace, name)
}

// ValidName keeps a key that no request could ever read out of the queues.
func ValidName(name string) bool {
	return name != "" && len(name) <= validation.DNS1123SubdomainMaxLength && len(content.IsPathSegmentName(name)) == 0
}

func (r *Router) ownerKey(namespace, name string) (key object.Key, miss string) {
	kind := r.Watch.Subject()
	switch {
	case !r.Reader.Clients.Kinds.Namespaced(kind.GroupKind()):
		namespace = ""
	case namespace == "":
		return key, fmt.Sprintf("nothing names the namespace of %s %s", kind.Kind, name)
	}
	return object.NewKey(kind, namespace, name), ""
}

// judge applies the when rule, if it applies to the event.
func (r *Router) judge(e cache.Event) (pass bool, err error) {
	if r.When == nil || e.Type != object.Add && e.Type != object.Update || r.Degraded() {
		return true, nil
	}
	vars := map[string]any{"object": nil, "oldObject": nil}
	for name, entry := range map[string]*store.Entry{"object": e.New, "oldObject": e.Old} {
		if entry == nil {
			continue
		}
		data, err := entry.JSON()
		if err != nil {
			return false, err
		}
		var decoded map[string]any
		if err := json.Unmarshal(data, &decoded); err != nil {
			return false, err
		}
		vars[name] = decoded
	}
	return r.When.Eval(vars)
}
