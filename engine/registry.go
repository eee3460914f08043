package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/engine/internal/webhook"
	"github.com/watchwright/watchwright/watchconfig"
)

// Registry holds the types of handler that a spec may name. The zero value is empty. Fill it before use.
type Registry struct {
	factories map[string]Factory
}

// Register adds a type of handler. It panics if the name is taken, which is a mistake in the program.
func (r *Registry) Register(handlerType string, factory Factory) {
	if _, taken := r.factories[handlerType]; taken {
		panic(fmt.Sprintf("engine: handler type %q is registered twice", handlerType))
	}
	if r.factories == nil {
		r.factories = map[string]Factory{}
	}
	r.factories[handlerType] = factory
}

// Check reports every problem that would make [Engine.Load] refuse a spec. It needs no cluster.
func (r *Registry) Check(spec *watchconfig.Spec) error {
	_, err := r.build(spec, nil)
	return err
}

// build is a spec with all done to it that can fail. None of it has started.
type build struct {
	watches   []watches.Definition
	instances []*instance
}

// instance is one call of a factory.
type instance struct {
	handler Handler
	client  *Client
	inputs  *inputs
	// sawWatches says that the factory looked at its watches, and so depends on them.
	sawWatches bool
}

// build takes a nil engine for a check with no cluster.
func (r *Registry) build(spec *watchconfig.Spec, e *Engine) (*build, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	b := &build{}
	err := spec.CheckHandlers(slices.Sorted(maps.Keys(r.factories)), func(entry watchconfig.Handler) error {
		in, err := r.instantiate(spec, entry, e)
		if err == nil {
			b.instances = append(b.instances, in)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, w := range spec.Watches {
		d, err := watches.Define(w)
		if err != nil {
			return nil, err
		}
		b.watches = append(b.watches, d)
	}
	if err := webhook.Check(hooks(b.instances)); err != nil {
		return nil, err
	}
	return b, nil
}

func (r *Registry) instantiate(spec *watchconfig.Spec, entry watchconfig.Handler, e *Engine) (*instance, error) {
	log := slog.New(slog.DiscardHandler)
	if e != nil {
		log = e.options.Log.With("handler", entry.Name)
	}
	in := &instance{inputs: &inputs{entry: entry}, client: newClient(e, entry.Name, log)}
	feeding := slices.DeleteFunc(slices.Clone(spec.Watches), func(w watchconfig.Watch) bool {
		return !slices.Contains(w.Handlers, entry.Name)
	})
	in.inputs.watches.Store(&feeding)

	err := protect(func() (err error) {
		in.handler, err = r.factories[entry.Type](Setup{Name: entry.Name, Client: in.client, Log: log, inputs: in.inputs})
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case in.handler == nil:
		return nil, errors.New("the factory returned no handler")
	case !in.inputs.readConfig.Load() && entry.DecodeConfig(&struct{}{}) != nil:
		return nil, fmt.Errorf("a handler of type %s takes no config", entry.Type)
	}
	in.sawWatches = in.inputs.readWatches.Load()
	return in, nil
}

func hooks(instances []*instance) []webhook.Hook {
	var all []webhook.Hook
	for _, in := range instances {
		if d, ok := in.handler.(Defaulter); ok {
			for _, w := range d.MutatingWebhooks() {
				all = append(all, webhook.Hook{Configuration: w.Configuration, Name: w.Name, Kind: w.Kind, Default: d.Default})
			}
		}
		if v, ok := in.handler.(Validator); ok {
			for _, w := range v.ValidatingWebhooks() {
				all = append(all, webhook.Hook{Configuration: w.Configuration, Name: w.Name, Kind: w.Kind, Validate: v.Validate})
			}
		}
	}
	return all
}
