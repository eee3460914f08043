package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/engine/internal/webhook"
	"github.com/watchwright/watchwright/internal/watchdog"
	"github.com/watchwright/watchwright/watchconfig"
)

// Registry holds the types of handler that a spec may name. The zero value is empty. Fill it before use.
type Registry struct {
	// Scheme is optional. It gives the kinds of Go types, so that [Get], [List], [Client.Create] and [Client.Apply]
	// need not be told them.
	Scheme *runtime.Scheme

	factories map[string]Factory
}

// Register adds a type of handler. It panics if the name is already registered.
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
	_, err := r.check(spec)
	return err
}

// Schema returns a JSON schema of the specs that the registry can run, for editors. It learns the Go type of each config by
// calling the factory with none, and seeing what that passes to [Setup.DecodeConfig].
func (r *Registry) Schema() ([]byte, error) {
	configs := map[string]reflect.Type{}
	for name := range r.factories {
		in, err := r.instantiate(&watchconfig.Spec{}, watchconfig.Handler{Name: name, Type: name}, clientDeps{}, slog.New(slog.DiscardHandler))
		switch decoded := in.inputs.configType.Load(); {
		case decoded != nil:
			configs[name] = *decoded
		case err == nil:
			configs[name] = reflect.TypeFor[struct{}]()
		default:
			configs[name] = nil
		}
	}
	return watchconfig.Schema(configs)
}

// build is a spec that has been validated and compiled, and whose handlers have been built. None of it has started.
type build struct {
	watches   []watches.Definition
	instances []*instance
	kinds     []specKinds
}

// instance is the result of one call of a factory.
type instance struct {
	handler Handler
	client  *Client
	inputs  *inputs
	// sawWatches says that the factory read its watches, so it must be called again when they change.
	sawWatches bool
	// caughtUpIn is the last term of leadership in which an [Exporter] was seen to have caught up. The engine's mu guards it.
	caughtUpIn context.Context
}

// check builds a spec without a cluster.
func (r *Registry) check(spec *watchconfig.Spec) (*build, error) {
	return r.build(spec, clientDeps{}, slog.New(slog.DiscardHandler))
}

// build gives a spec's watches and handlers the connection in deps, or that of the spec's account.
func (r *Registry) build(spec *watchconfig.Spec, deps clientDeps, log *slog.Logger) (*build, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	b := &build{}
	var errs []error
	for _, part := range spec.Parts() {
		errs = append(errs, r.addSpec(b, part, deps, log))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if err := errors.Join(checkExports(b.instances), b.checkDeclaredFields(spec)); err != nil {
		return nil, err
	}
	return b, nil
}

func (r *Registry) addSpec(b *build, spec *watchconfig.Spec, deps clientDeps, log *slog.Logger) (err error) {
	if account := spec.Account(); account != "" && deps.conn != nil && deps.limits == nil {
		if spec.Metadata.Namespace == "" {
			return errors.New("metadata.namespace is required in a file with a serviceAccountName")
		}
		if deps.conn, err = deps.conn.As(account); err != nil {
			return err
		}
	}
	err = spec.CheckHandlers(slices.Sorted(maps.Keys(r.factories)), func(entry watchconfig.Handler) error {
		in, err := r.instantiate(spec, entry, deps, log.With("handler", entry.Name))
		if err == nil {
			err = checkHooks(b.instances, in)
		}
		if err == nil {
			b.instances = append(b.instances, in)
		}
		return err
	})
	if err != nil {
		return err
	}
	kinds := b.declareKinds(spec, deps.conn)
	for _, w := range spec.Watches {
		d, err := watches.Define(w, deps.conn)
		if err != nil {
			return err
		}
		d.Name, d.Handlers = deps.prefix+w.Name, slices.Clone(w.Handlers)
		for i, name := range d.Handlers {
			d.Handlers[i] = deps.prefix + name
		}
		d.Await(kinds)
		b.watches = append(b.watches, d)
	}
	return nil
}

// checkHooks says why the webhooks of the added instances cannot be served beside those of valid ones.
func checkHooks(valid []*instance, added ...*instance) error {
	if len(hooks(added...)) == 0 {
		return nil
	}
	return webhook.Check(hooks(slices.Concat(valid, added)...))
}

// instantiate returns the instance even with an error, to show what the factory read.
func (r *Registry) instantiate(spec *watchconfig.Spec, entry watchconfig.Handler, deps clientDeps, log *slog.Logger) (*instance, error) {
	client := &Client{clientDeps: deps, binding: &binding{
		handler: deps.prefix + entry.Name, confinement: confinementOf(spec, entry, deps.limits), log: log, scheme: r.Scheme,
		blocked: blockedKeys{byKey: map[Key]Blocked{}},
	}}
	if client.confinement != nil {
		entry.Workers = min(entry.Workers, maxConfinedWorkers)
	}
	in := &instance{inputs: &inputs{entry: entry}, client: client}
	feeding := slices.DeleteFunc(slices.Clone(spec.Watches), func(w watchconfig.Watch) bool {
		return !slices.Contains(w.Handlers, entry.Name)
	})
	in.inputs.watches.Store(&feeding)

	err := watchdog.Recover(func() (err error) {
		in.handler, err = r.factories[entry.Type](Setup{Name: entry.Name, Client: in.client, Log: log, inputs: in.inputs})
		if indexer, ok := in.handler.(Indexer); ok && err == nil {
			err = client.setIndexes(indexer.Indexes())
		}
		return err
	})
	switch {
	case client.confinement != nil && (!in.inputs.acceptsConfinement.Load() || len(hooks(in)) > 0):
		return in, errNotConfinable(entry.Type)
	case err != nil:
		return in, err
	case in.handler == nil:
		return in, errors.New("the factory returned no handler")
	case in.inputs.configType.Load() == nil && entry.DecodeConfig(&struct{}{}) != nil:
		return in, fmt.Errorf("a handler of type %s takes no config", entry.Type)
	}
	in.sawWatches = in.inputs.readWatches.Load()
	return in, nil
}

func hooks(instances ...*instance) []webhook.Hook {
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
