package engine

import (
	"reflect"

	"github.com/watchwright/watchwright/watchconfig"
)

// Load puts a spec in effect, before or during [Engine.Run]. It checks the whole spec first, so after an error the
// last good spec stays. Watches and handlers that have not changed are not touched. The spec must not be modified
// afterwards.
func (e *Engine) Load(spec *watchconfig.Spec) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	b, err := e.options.Registry.build(spec, e.clientDeps, e.options.Log)
	e.recordReload(err)
	if err != nil {
		return err
	}
	if e.loaded = b; e.running {
		e.apply(b)
	}
	return nil
}

// reload is called with each new content of the spec file.
func (e *Engine) reload(spec *watchconfig.Spec, err error) {
	known := e.fromFile
	e.fromFile = nil
	switch {
	case err == nil && reflect.DeepEqual(spec, known):
		// Following starts with the content that New loaded. Loading it again would undo a Load in between.
	case err == nil:
		err = e.Load(spec)
	default:
		e.mu.Lock()
		e.recordReload(err)
		e.mu.Unlock()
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

// apply starts a build in place of the running one. It cannot fail. The caller must hold e.mu.
func (e *Engine) apply(b *build) {
	before, after := *e.runners.Load(), make(map[string]*handlerRunner, len(b.instances))
	var replaced []string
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
	for _, name := range replaced {
		e.watches.Replay(name)
	}
}
