package engine

import (
	"cmp"
	"context"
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
	b, err := r.options.Registry.build(spec, r.clientDeps, r.options.Log)
	if err == nil && r.started.Load() {
		err = b.checkKindsNow(context.Background())
	}
	return b, err
}

func (specRuntime) Claims(b *build) (claims []string) {
	if len(hooks(b.instances...)) > 0 {
		claims = append(claims, "webhooks")
	}
	for _, in := range b.instances {
		for _, name := range slices.Concat(in.collectedNames(), in.exportedNames()) {
			claims = append(claims, "metric "+histogramSuffixes.ReplaceAllString(name, ""))
		}
	}
	return claims
}

func (specRuntime) Conflict(a, b *build) error {
	return errors.Join(checkHooks(a.instances, b.instances...), checkExports(slices.Concat(a.instances, b.instances)))
}

func (r specRuntime) Loaded(err error) { r.metrics.Reload(err) }

func (r specRuntime) Update(sources []specs.Status, builds []*build) {
	var all *build
	if builds != nil {
		all = &build{}
		for _, b := range builds {
			all.watches, all.instances = append(all.watches, b.watches...), append(all.instances, b.instances...)
		}
	}
	r.load(all, func() { r.sources.Store(&sources) })
	r.sourcesChanged.Notify()
	for _, t := range r.tenants.all() {
		t.active.Notify() // Its gauges may clash with the new ones.
	}
}
