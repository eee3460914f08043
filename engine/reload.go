package engine

import (
	"cmp"
	"errors"
	"slices"

	"github.com/watchwright/watchwright/engine/internal/specs"
	"github.com/watchwright/watchwright/watchconfig"
)

// Load puts a spec in effect, before or during [Engine.Run]. It checks the whole spec first, so after an error the
// last good spec stays. Watches and handlers that have not changed are not touched. The spec must not be modified
// afterwards.
//
// It replaces the spec of the previous Load or of Options.SpecFile, and leaves other sources alone. If it is refused only
// for a conflict with one of those, it comes into effect once the conflict has gone.
//
// If the factories have not returned within 30 seconds, Load logs their stack and returns an error.
func (e *Engine) Load(spec *watchconfig.Spec) error {
	return e.specs.Load(cmp.Or(e.options.SpecFile, "program"), spec)
}

// specRuntime builds and runs the specs of an engine's [specs.Set].
type specRuntime struct{ *Engine }

func (r specRuntime) Build(spec *watchconfig.Spec) (*build, error) {
	return r.options.Registry.build(spec, r.clientDeps, r.options.Log)
}

func (specRuntime) Conflict(a, b *build) error {
	return errors.Join(checkHooks(a.hooks, b.hooks), checkExports(slices.Concat(a.instances, b.instances)))
}

func (r specRuntime) Loaded(err error) { r.metrics.Reload(err) }

func (r specRuntime) Update(sources []specs.Status, builds []*build) {
	var replaced []string
	r.mu.Lock()
	if builds != nil {
		r.loaded = &build{}
		for _, b := range builds {
			r.loaded.watches, r.loaded.instances = append(r.loaded.watches, b.watches...), append(r.loaded.instances, b.instances...)
		}
		if r.running.Load() {
			replaced = r.apply(r.loaded)
		}
	}
	r.replaying = replaced
	r.sources.Store(&sources)
	r.mu.Unlock()
	r.sourcesChanged.Notify()
	for _, name := range replaced {
		r.watches.Replay(name)
	}
	r.mu.Lock()
	r.replaying = nil
	r.mu.Unlock()
}

// apply starts a build in place of the running one, and returns the handlers that have a new instance. It cannot fail.
// The caller must hold e.mu.
func (e *Engine) apply(b *build) (replaced []string) {
	before, after := *e.runners.Load(), make(map[string]*handlerRunner, len(b.instances))
	var reconfigured []string
	for _, in := range b.instances {
		name := in.inputs.entry.Name
		if after[name] = before[name]; after[name] == nil {
			after[name] = e.newRunner(name)
		}
		if old := after[name].instance; old == nil || !old.sameConfig(in) {
			reconfigured = append(reconfigured, name)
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
	e.watches.Apply(b.watches, reconfigured)
	e.pauseOrResume()
	return replaced
}
