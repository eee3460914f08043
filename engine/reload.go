package engine

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/watchwright/watchwright/internal/watchdog"
	"github.com/watchwright/watchwright/watchconfig"
)

// Load puts a spec in effect, before or during [Engine.Run]. It checks the whole spec first, so after an error the
// last good spec stays. Watches and handlers that have not changed are not touched. The spec must not be modified
// afterwards.
//
// If the factories have not returned within 30 seconds, Load logs their stack and returns an error.
func (e *Engine) Load(spec *watchconfig.Spec) error { return e.load(context.Background(), spec) }

func (e *Engine) load(ctx context.Context, spec *watchconfig.Spec) error {
	e.loading.Lock()
	defer e.loading.Unlock()
	b, err := watchdog.Run(ctx, watchdog.LoadTimeout, func() (*build, error) {
		return e.options.Registry.build(spec, e.clientDeps, e.options.Log)
	})
	if err != nil {
		return e.refuse(err)
	}

	var replaced []string
	e.mu.Lock()
	e.recordReload(nil)
	if e.loaded.Store(b); e.running.Load() {
		replaced = e.apply(b)
	}
	e.mu.Unlock()
	for _, name := range replaced {
		e.watches.Replay(name)
	}
	return nil
}

// refuse records why a spec was not loaded, and returns that.
func (e *Engine) refuse(err error) error {
	err = e.explainStall(err)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.recordReload(err)
	return err
}

// explainStall logs the stack of a load that timed out. It returns other errors unchanged.
func (e *Engine) explainStall(err error) error {
	if stalled, ok := errors.AsType[*watchdog.StalledError](err); ok {
		e.options.Log.Error("loading the spec is stalled", "file", e.options.SpecFile, "timeout", stalled.Timeout, "stack", stalled.Stack)
		return fmt.Errorf("loading the spec %w", err)
	}
	return err
}

// reload is called with each new content of the spec file.
func (e *Engine) reload(ctx context.Context, spec *watchconfig.Spec, err error) {
	known := e.fromFile
	e.fromFile = nil
	switch {
	case err == nil && reflect.DeepEqual(spec, known):
		// Following starts with the content that New loaded. Loading it again would undo a Load in between.
	case err == nil:
		err = e.load(ctx, spec)
	default:
		err = e.refuse(err)
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		e.options.Log.Error("spec refused: the last good one stays in effect", "error", err)
		return
	}
	e.options.Log.Info("spec loaded", "file", e.options.SpecFile, "watches", len(spec.Watches))
}

// recordReload updates the status and the metrics. The caller must hold e.mu.
func (e *Engine) recordReload(err error) {
	e.reloadErr = err
	e.metrics.Reload(err)
}

// apply starts a build in place of the running one, and returns the handlers that have a new instance. It cannot fail.
// The caller must hold e.mu.
func (e *Engine) apply(b *build) (replaced []string) {
	before, after := *e.runners.Load(), make(map[string]*handlerRunner, len(b.instances))
	for _, in := range b.instances {
		name := in.inputs.entry.Name
		if after[name] = before[name]; after[name] == nil {
			after[name] = e.newRunner(name)
		}
		if after[name].setInstance(in) {
			replaced = append(replaced, name)
		}
	}
	for name, r := range before {
		if after[name] == nil {
			r.stopInstance()
			r.queue.Close()
			r.mapQueue.Close()
			e.metrics.RemoveHandler(name)
		}
	}
	e.runners.Store(&after)

	// The webhooks must belong to the instances that run, which may be older than those in the build.
	if e.webhooks != nil {
		var kept []*instance
		for _, in := range b.instances {
			kept = append(kept, after[in.inputs.entry.Name].instance)
		}
		e.webhooks.SetHooks(hooks(kept))
	}
	e.watches.Apply(b.watches)
	e.pauseOrResume()
	return replaced
}
