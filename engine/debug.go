package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine/internal/observe"
	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/report"
)

// DebugHandler serves the status page at /, [Status] and [Summary] as JSON at /status and /summary, and the history
// of one object at /explain?kind=KIND&namespace=NAMESPACE&name=NAME. It shows names and errors but no object's
// content, and has no authentication: serve it on loopback.
func (e *Engine) DebugHandler() http.Handler {
	reply := func(w http.ResponseWriter, body any) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		_ = json.NewEncoder(w).Encode(body) // It fails only if the caller has gone.
	}
	mux := http.NewServeMux()
	mux.Handle("/", observe.PageHandler())
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) { reply(w, e.Status()) })
	mux.HandleFunc("GET /summary", func(w http.ResponseWriter, _ *http.Request) { reply(w, e.Status().Summary()) })
	mux.HandleFunc("GET /explain", func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if query.Get("kind") == "" || query.Get("name") == "" {
			http.Error(w, "kind and name are required", http.StatusBadRequest)
			return
		}
		reply(w, e.explain(r.Context(), query.Get("kind"), query.Get("namespace"), query.Get("name")))
	})
	return mux
}

func (e *Engine) explain(ctx context.Context, kind, namespace, name string) report.Explanation {
	matches := func(key object.Key) bool {
		return key.Name == name && key.Namespace == namespace && namesKind(kind, key.GroupKind())
	}
	out := report.Explanation{Watches: []report.Sighting{}, Steps: e.history.About(matches)}
	for _, x := range e.executors() {
		x.addSightings(ctx, &out, kind, namespace, name, matches)
	}
	slices.Sort(out.Looping)
	return out
}

// addSightings adds what the executor's watches and handlers know of an object.
func (e *executor) addSightings(ctx context.Context, out *report.Explanation, kind, namespace, name string, matches func(object.Key) bool) {
	held := e.watches.Holding()
	for _, w := range e.watches.Snapshots() {
		if !namesKind(kind, w.GroupVersionKind().GroupKind()) {
			continue
		}
		sighting := report.Sighting{Watch: w.Name}
		if sighting.Cached, sighting.Note = w.Holds(ctx, namespace, name); sighting.Cached {
			notes := append([]string{sighting.Note, e.obstacles(w.Handlers, namespace, held)},
				e.handlerNotes(w.Handlers, Ref{w.GroupVersionKind(), namespace, name}.Key())...)
			sighting.Note = strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
		}
		out.Watches = append(out.Watches, sighting)
	}
	for handler, r := range *e.runners.Load() {
		if slices.ContainsFunc(r.queue.Looping(), matches) {
			out.Looping = append(out.Looping, handler)
		}
	}
}

// handlerNotes returns what each of the handlers says about a key.
func (e *executor) handlerNotes(handlers []string, key Key) (notes []string) {
	for _, name := range handlers {
		var in *instance
		e.mu.Lock()
		if r := (*e.runners.Load())[name]; r != nil {
			in = r.instance
		}
		e.mu.Unlock()
		if in == nil {
			continue
		}
		for _, note := range in.explain(key) {
			notes = append(notes, name+": "+note)
		}
	}
	return notes
}

// obstacles says what keeps a cached object from being reconciled.
func (e *executor) obstacles(handlers []string, namespace string, held map[string]watches.Hold) string {
	switch {
	case len(handlers) == 0:
		return "the watch has no handlers"
	case e.leader.Term() == nil:
		return "this process is a standby"
	}
	var notes []string
	for _, handler := range handlers {
		if by := held[handler].Watches; len(by) > 0 {
			notes = append(notes, fmt.Sprintf("%s is held back by %s", handler, strings.Join(by, ", ")))
		} else if slices.Contains(held[handler].Namespaces, namespace) {
			notes = append(notes, fmt.Sprintf("%s is held back in this namespace, where one of its watches fails", handler))
		}
	}
	return strings.Join(notes, "; ")
}

// namesKind accepts a kind as people type it: singular or plural, in any case, with or without its group.
func namesKind(typed string, kind schema.GroupKind) bool {
	name, group, qualified := strings.Cut(strings.ToLower(typed), ".")
	plural, singular := meta.UnsafeGuessKindToResource(kind.WithVersion(""))
	return (name == singular.Resource || name == plural.Resource) && (!qualified || group == kind.Group)
}
