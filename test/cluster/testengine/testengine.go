// Package testengine adds to the public engine/enginetest what this project's own tests need: a spec file to edit,
// metrics, elections, and users of a control plane from package cluster.
package testengine

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/engine/enginetest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

// Engine is an engine that runs until Stop, or the end of the test.
type Engine struct {
	*enginetest.Engine
	// SpecFile is the file that it follows.
	SpecFile string

	t       testing.TB
	metrics *prometheus.Registry
}

// Start runs an engine on a spec's text, whose apiVersion and kind may be left out. With no text, it uses
// opts.SpecFile. Set opts.Config and opts.Registry; Log and Metrics are replaced. A failed test shows the log.
func Start(t testing.TB, spec string, opts engine.Options) *Engine {
	t.Helper()
	if spec != "" {
		opts.SpecFile = SpecFile(t, spec)
	}
	metrics := prometheus.NewRegistry()
	opts.Metrics = metrics
	return &Engine{Engine: enginetest.Start(t, "", opts), SpecFile: opts.SpecFile, t: t, metrics: metrics}
}

// Registry returns a registry of these handler types.
func Registry(factories map[string]engine.Factory) *engine.Registry {
	var r engine.Registry
	for name, f := range factories {
		r.Register(name, f)
	}
	return &r
}

// Spec puts apiVersion and kind before a spec's text, unless it has them.
func Spec(text string) string {
	if strings.Contains(text, watchconfig.APIVersion) {
		return text
	}
	return "apiVersion: " + watchconfig.APIVersion + "\nkind: " + watchconfig.Kind + "\n" + text
}

// SpecFile stores a [Spec] in a new folder and returns the file's path.
func SpecFile(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "spec.yaml")
	cluster.Must(t, cluster.ReplaceFile(path, []byte(Spec(text))))
	return path
}

// WriteSpec replaces the spec file. The engine notices by itself, a little later.
func (e *Engine) WriteSpec(text string) {
	e.t.Helper()
	cluster.Must(e.t, cluster.ReplaceFile(e.SpecFile, []byte(Spec(text))))
}

// Metrics scrapes the engine.
func (e *Engine) Metrics() cluster.Metrics {
	e.t.Helper()
	m, err := cluster.Gather(e.metrics)
	cluster.Must(e.t, err)
	return m
}

// Watch returns the status of a watch, which is zero if there is none of that name.
func (e *Engine) Watch(name string) engine.WatchStatus {
	watches := e.Status().Watches
	if i := slices.IndexFunc(watches, func(w engine.WatchStatus) bool { return w.Name == name }); i >= 0 {
		return watches[i]
	}
	return engine.WatchStatus{}
}

// WaitState waits for a watch to be in a state, and returns its status.
func (e *Engine) WaitState(name string, state engine.WatchState) (w engine.WatchStatus) {
	e.t.Helper()
	cluster.Eventually(e.t, func() error {
		if w = e.Watch(name); w.State != state {
			return fmt.Errorf("watch %s is %q (%s), want %s", name, w.State, w.Reason, state)
		}
		return nil
	})
	return w
}

// WaitObjects waits until a watch holds so many objects.
func (e *Engine) WaitObjects(watch string, want int) {
	e.t.Helper()
	cluster.Eventually(e.t, func() error {
		if got := e.Watch(watch).Objects; got != want {
			return fmt.Errorf("watch %s holds %d objects, want %d", watch, got, want)
		}
		return nil
	})
}

// AfterReconcile makes a change, and waits until a handler has finished another reconcile. Use it to show that the work was done
// before you check that it had no effect.
func (e *Engine) AfterReconcile(handler string, change func()) {
	e.t.Helper()
	count := func() float64 { return e.Metrics().Sum("watchwright_reconcile_total", "handler", handler) }
	before := count()
	change()
	cluster.Eventually(e.t, func() error {
		if count() == before {
			return fmt.Errorf("handler %s has not reconciled", handler)
		}
		return nil
	})
}
