package engine

import (
	"reflect"

	"github.com/watchwright/watchwright/watchconfig"
)

// Load puts a spec in effect, before or during [Engine.Run]. It checks all of it first: after an error
// the last good spec stays. Watches and handlers that have not changed are not touched. The spec must
// not be modified afterwards.
func (e *Engine) Load(spec *watchconfig.Spec) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	b, err := e.options.Registry.build(spec, e)
	e.noteReload(err)
	if err != nil {
		return err
	}
	if e.loaded = b; e.running {
		e.apply(b)
	}
	return nil
}

// reload takes each new content of the spec file.
func (e *Engine) reload(spec *watchconfig.Spec, err error) {
	known := e.fromFile
	e.fromFile = nil
	switch {
	case err == nil && reflect.DeepEqual(spec, known):
		// Following starts with the present content. Loading it twice would undo a Load in between.
	case err == nil:
		err = e.Load(spec)
	default:
		e.mu.Lock()
		e.noteReload(err)
		e.mu.Unlock()
	}
	if err != nil {
		e.options.Log.Error("spec refused: the last good one stays in effect", "error", err)
		return
	}
	e.options.Log.Info("spec loaded", "file", e.options.SpecFile, "watches", len(spec.Watches))
}

// noteReload needs e.mu.
func (e *Engine) noteReload(err error) {
	e.reloadErr = err
	e.metrics.Reload(err)
}

// apply cannot fail. It needs e.mu.
func (e *Engine) apply(b *build) {
	before, after := *e.slots.Load(), make(map[string]*slot, len(b.instances))
	var replaced []string
	for _, in := range b.instances {
		name := in.inputs.entry.Name
		if after[name] = before[name]; after[name] == nil {
			after[name] = e.newSlot(name)
		}
		if after[name].fill(in) {
			replaced = append(replaced, name)
		}
	}
	for name, s := range before {
		if after[name] == nil {
			s.close()
		}
	}
	e.slots.Store(&after)

	// Only now is it certain which instances stay, and the webhooks must be theirs.
	if e.webhooks != nil {
		var kept []*instance
		for _, in := range b.instances {
			kept = append(kept, after[in.inputs.entry.Name].instance)
		}
		e.webhooks.SetHooks(hooks(kept))
	}
	e.watches.Apply(b.watches)
	e.settle()
	for _, name := range replaced {
		e.watches.Replay(name)
	}
}
