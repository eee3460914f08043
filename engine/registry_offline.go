package engine

import "github.com/watchwright/watchwright/watchconfig"

// Handlers builds a spec's handlers with no cluster, and returns them by name. Their clients must not be used.
func (r *Registry) Handlers(spec *watchconfig.Spec) (map[string]Handler, error) {
	b, err := r.check(spec)
	if err != nil {
		return nil, err
	}
	handlers := map[string]Handler{}
	for _, in := range b.instances {
		handlers[in.inputs.entry.Name] = in.handler
	}
	return handlers, nil
}
