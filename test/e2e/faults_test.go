package e2e

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

// A whole cache, a metadata cache, and one of a custom kind.
const threeCachesSpec = configMapsSpec + watchSecrets + `
  - {name: parents, apiVersion: e2e.test/v1, kind: Parent, namespaces: [$NS], handlers: [first]}`

func TestDeleteInTheGapBeforeA410(t *testing.T) {
	t.Parallel()
	for _, streams := range []bool{true, false} {
		t.Run(listing(streams), func(t *testing.T) {
			t.Parallel()
			r := newRecordedEngine(t)
			if !streams {
				r.refuseStreamedLists()
			}
			whole, meta, custom := r.object("ConfigMap", "whole"), r.object("Secret", "meta"), r.object("Parent", "custom")
			replaced := r.object("ConfigMap", "replaced")
			r.run(threeCachesSpec)
			r.expect("whole", "meta", "custom", "replaced")
			r.until("three watches are open", func() bool { return r.proxy.OpenWatches(nil) == 3 })
			time.Sleep(time.Second) // client-go lists again, without resuming, after a shorter watch

			release := r.proxy.HoldEvents(nil)
			r.remove(whole)
			r.remove(meta)
			r.remove(custom)
			r.remove(replaced)
			replaced = r.object("ConfigMap", "replaced")
			r.proxy.ExpireWatches(nil)
			release()
			r.first.wait("whole gone", "meta gone", "custom gone", "replaced")
			cached, err := r.first.client().GetMetadata(t.Context(), r.ref(configMaps, "replaced"))
			cluster.Must(t, err)
			equal(t, "UID of the replaced object", cached.UID, replaced.GetUID())
			r.everyCacheCarriesOn()
		})
	}
}

func (r *recordedEngine) everyCacheCarriesOn() {
	r.t.Helper()
	r.object("ConfigMap", "next-whole")
	r.object("Secret", "next-meta")
	r.object("Parent", "next-custom")
	r.first.wait("next-whole", "next-meta", "next-custom")
	r.WaitSynced()
}

// Not parallel: it takes the server from every other test.
func TestAPIServerRestart(t *testing.T) {
	r := newRecordedEngine(t)
	r.options.Config = c.Config // with no proxy, so that connections are refused
	whole, meta, custom := r.object("ConfigMap", "whole"), r.object("Secret", "meta"), r.object("Parent", "custom")
	r.object("Parent", "stays")
	r.run(threeCachesSpec)
	r.expect("whole", "meta", "custom", "stays")

	cluster.Must(t, c.RestartAPIServer(t.Context()))
	r.remove(whole)
	r.remove(meta)
	r.remove(custom)
	r.first.wait("whole gone", "meta gone", "custom gone")
	r.everyCacheCarriesOn()
	equal(t, "false deletes", r.first.count("stays gone"), 0)
	cluster.Must(t, r.Ready())
}

func TestHandlerFailureStaysInside(t *testing.T) {
	t.Parallel()
	for result, failure := range map[string]func(context.Context) error{
		"error":   func(context.Context) error { return errors.New("out of order") },
		"panic":   func(context.Context) error { panic("out of order") },
		"timeout": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(result, func(t *testing.T) {
			t.Parallel()
			r := newRecordedEngine(t)
			var runs atomic.Int32
			r.register("bad", func(ctx context.Context, _ engine.Setup, _ engine.Key) error {
				if runs.Add(1) <= 2 {
					return failure(ctx)
				}
				return nil
			})
			r.object("ConfigMap", "a")
			r.start(failingHandlerSpec)
			r.until("the third run succeeded", func() bool { return r.reconciles("bad", "success") == 1 })
			equal(t, "runs that ended in "+result, r.reconciles("bad", result), 2)
			contains(t, "the log", r.Log(), "handler=bad", r.ns+"/a")
			r.expect("a")
			equal(t, "reconciles of the other handler", r.reconciles("first", "success"), 1)
		})
	}
}

const failingHandlerSpec = `
watches:
  - {name: configmaps, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], handlers: [bad, first]}
handlers:
  - {name: bad, workers: 1, timeout: 1s}`

func TestHandlerThatIgnoresItsTimeout(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	stuck, unstick := context.WithCancel(t.Context())
	defer unstick()
	var runs atomic.Int32
	r.register("bad", func(ctx context.Context, _ engine.Setup, key engine.Key) error {
		if key.Name == "a" {
			runs.Add(1)
			<-stuck.Done()
		}
		return ctx.Err()
	})
	a := r.object("ConfigMap", "a")
	r.start(failingHandlerSpec)
	r.expect("a")
	r.until("the stall is reported", func() bool { return r.Metrics().Sum("watchwright_handler_stalled_runs", "handler", "bad") == 1 })

	r.patch(a, `{"data":{"key":"changed"}}`)
	r.object("ConfigMap", "b")
	r.expect("a", "b")
	equal(t, "runs at once for one key", runs.Load(), 1)

	unstick()
	r.until("both keys succeeded", func() bool { return r.reconciles("bad", "success") >= 2 })
}

// register adds a handler type before the engine starts.
func (r *recordedEngine) register(name string, handle func(context.Context, engine.Setup, engine.Key) error) {
	r.options.Registry.Register(name, func(s engine.Setup) (engine.Handler, error) {
		return engine.HandlerFunc(func(ctx context.Context, key engine.Key) (engine.Result, error) {
			return engine.Result{}, handle(ctx, s, key)
		}), nil
	})
}

func (r *recordedEngine) reconciles(handler, result string) int {
	r.t.Helper()
	return int(r.Metrics().Sum("watchwright_reconcile_total", "handler", handler, "result", result))
}
