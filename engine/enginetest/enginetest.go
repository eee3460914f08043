// Package enginetest runs an engine inside a test, to test a handler.
//
// Use [Fake] for a handler's logic. Use a real API server, such as the one that controller-runtime's envtest starts,
// for anything that depends on selectors, UIDs, resourceVersions or server-side apply.
//
//	func TestGreeter(t *testing.T) {
//		e := enginetest.Start(t, `watches: [{name: maps, apiVersion: v1, kind: ConfigMap, handlers: [greeter]}]`,
//			engine.Options{Config: config, Registry: registry})
//		e.WaitIdle()
//		// Check what the handler wrote.
//	}
package enginetest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

const (
	waitTimeout = time.Minute
	// shownLogBytes is how much of the end of the log a failed test shows.
	shownLogBytes = 16 << 10
)

// Engine is an engine that runs until Stop is called, or the test ends.
type Engine struct {
	*engine.Engine

	t    testing.TB
	stop func()
	log  logBuffer
}

// Start runs an engine on the text of a spec, whose apiVersion and kind may be left out. With no text it uses
// opts.SpecFile. opts.Log is replaced: a test that fails shows the engine's status and the end of its log.
func Start(t testing.TB, spec string, opts engine.Options) *Engine {
	t.Helper()
	e := &Engine{t: t}
	opts.Log = slog.New(slog.NewTextHandler(&e.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	var err error
	if e.Engine, err = engine.New(opts); err == nil && spec != "" {
		err = e.loadText(spec)
	}
	if err != nil {
		t.Fatal(err)
	}

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- e.Run(ctx) }()
	e.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	t.Cleanup(func() {
		if log := e.Log(); t.Failed() {
			t.Logf("engine status: %+v\nengine log:\n%s", e.Status(), log[max(0, len(log)-shownLogBytes):])
		}
		e.Stop()
	})
	return e
}

func (e *Engine) loadText(text string) error {
	if !strings.Contains(text, watchconfig.APIVersion) {
		// Added at the end, so that the line numbers in errors are those of the text.
		text += "\napiVersion: " + watchconfig.APIVersion + "\nkind: " + watchconfig.Kind
	}
	spec, err := watchconfig.Parse([]byte(text))
	if err != nil {
		return err
	}
	return e.Load(spec)
}

// Stop returns once Run has returned, and fails the test if that was with an error.
func (e *Engine) Stop() { e.stop() }

// Log returns everything that the engine and its handlers have logged, in slog's text format.
func (e *Engine) Log() string { return e.log.String() }

// Wait calls check until it returns nil. After a minute it fails the test with the last error.
func (e *Engine) Wait(check func() error) {
	e.t.Helper()
	var last error
	timeout := wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, waitTimeout, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if timeout != nil {
		e.t.Fatalf("gave up after %s: %v", waitTimeout, last)
	}
}

// WaitSynced waits until no watch is syncing and no handler is paused.
func (e *Engine) WaitSynced() {
	e.t.Helper()
	e.Wait(func() error { return synced(e.Status()) })
}

// WaitIdle is WaitSynced, and also waits until no key is queued or being reconciled. Events may still be on their
// way, and keys may be in backoff, so prefer to [Engine.Wait] for the result that the test expects.
func (e *Engine) WaitIdle() {
	e.t.Helper()
	e.Wait(func() error {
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
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
