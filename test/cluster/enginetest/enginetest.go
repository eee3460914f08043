// Package enginetest runs an engine inside a test, against a control plane from package cluster.
package enginetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

// Engine is an engine that runs until Stop, or the end of the test.
type Engine struct {
	*engine.Engine
	// SpecFile is the file that it follows.
	SpecFile string
	// Stop returns once Run has, and fails the test if that was with an error.
	Stop func()

	t       testing.TB
	metrics *prometheus.Registry
	log     *logBuffer
}

// Start runs an engine on a spec's text, whose apiVersion and kind may be left out. With no text, it uses
// opts.SpecFile. Set opts.Config and opts.Registry; Log and Metrics are replaced. A failed test shows the log.
func Start(t testing.TB, spec string, opts engine.Options) *Engine {
	t.Helper()
	e := &Engine{SpecFile: opts.SpecFile, t: t, metrics: prometheus.NewRegistry(), log: &logBuffer{}}
	if spec != "" {
		e.SpecFile = SpecFile(t, spec)
	}
	opts.SpecFile, opts.Metrics = e.SpecFile, e.metrics
	opts.Log = slog.New(slog.NewTextHandler(e.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	var err error
	e.Engine, err = engine.New(opts)
	cluster.Must(t, err)

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- e.Run(ctx) }()
	e.Stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("engine status: %+v\nengine log:\n%s", e.Status(), cluster.Tail(e.Log(), 60))
		}
		e.Stop()
	})
	return e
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

// Log returns all that the engine and its handlers have logged, as slog's text.
func (e *Engine) Log() string { return e.log.String() }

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

// WaitSynced waits until no watch is syncing and no handler is held back.
func (e *Engine) WaitSynced() {
	e.t.Helper()
	cluster.Eventually(e.t, func() error { return synced(e.Status()) })
}

// WaitIdle is WaitSynced, and also waits until no handler has work. Events may still be on their way.
func (e *Engine) WaitIdle() {
	e.t.Helper()
	cluster.Eventually(e.t, func() error {
		status := e.Status()
		for _, h := range status.Handlers {
			if h.QueueDepth+h.Running > 0 {
				return fmt.Errorf("handler %s has %d keys queued and %d running", h.Name, h.QueueDepth, h.Running)
			}
		}
		return synced(status)
	})
}

func synced(status engine.Status) error {
	if len(status.Watches) == 0 {
		return errors.New("no watch has started")
	}
	for _, w := range status.Watches {
		if w.State == engine.Syncing {
			return fmt.Errorf("watch %s is syncing: %s", w.Name, w.Reason)
		}
	}
	for _, h := range status.Handlers {
		if len(h.HeldBy) > 0 {
			return fmt.Errorf("handler %s is held back by %v", h.Name, h.HeldBy)
		}
	}
	return nil
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
