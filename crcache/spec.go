package crcache

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/crcache/internal/pinned/watchconfig"
)

// spec holds the watch of each kind that has one. A watch applies to every version of its kind.
type spec map[schema.GroupKind]watchconfig.Watch

// loadSpec reads the spec for the first time.
func (c *packedCache) loadSpec() error {
	if c.options.SpecFile == "" {
		c.spec.Store(&spec{})
		return nil
	}
	file, err := watchconfig.Load(c.options.SpecFile)
	if err != nil {
		return err
	}
	return c.applySpec(file)
}

// followSpec applies each change to the spec until ctx ends. An invalid spec leaves the last valid one in effect.
func (c *packedCache) followSpec(ctx context.Context) error {
	if c.options.SpecFile == "" {
		<-ctx.Done()
		return nil
	}
	return watchconfig.Follow(ctx, c.options.SpecFile, func(file *watchconfig.Spec, err error) {
		if err == nil {
			err = c.applySpec(file)
		}
		if err != nil {
			c.log.Error(err, "The spec is invalid, so the last valid one stays in effect")
		}
		c.specInvalid.Store(err != nil)
	})
}

func (c *packedCache) applySpec(file *watchconfig.Spec) error {
	next, err := newSpec(file)
	if err != nil {
		return fmt.Errorf("%s: %w", c.options.SpecFile, err)
	}
	if last := c.spec.Load(); last != nil && reflect.DeepEqual(*last, next) {
		return nil
	}
	for kind, w := range next {
		// The kind may be installed later, and the operator may never ask for it.
		mapping, err := c.settings.Mapper.RESTMapping(kind, w.GroupVersionKind().Version)
		switch {
		case err != nil:
			c.log.Info("The spec names a kind that was not found", "watch", w.Name, "error", err.Error())
		case mapping.Scope.Name() == meta.RESTScopeNameRoot && (len(w.Namespaces) > 0 || w.NamespaceSelector != ""):
			return fmt.Errorf("%s: watch %q: %s is cluster-scoped, so namespaces and namespaceSelector cannot apply", c.options.SpecFile, w.Name, kind)
		}
	}
	c.spec.Store(&next)
	c.log.Info("Loaded the spec", "file", c.options.SpecFile, "watches", len(next))
	for _, i := range c.all() {
		for _, p := range i.partitions {
			p.changed.Notify()
		}
	}
	return nil
}

// newSpec refuses whatever only the engine's own handlers could use, so that no setting is ignored in silence.
func newSpec(file *watchconfig.Spec) (spec, error) {
	const wholeObjects = "its handlers need whole objects; set SpillDir to keep them out of memory"
	var problems []error
	if len(file.Handlers) > 0 {
		problems = append(problems, errors.New("handlers cannot be used in an operator's cache: its own controllers get the events"))
	}
	if len(file.Kinds) > 0 || file.ServiceAccountName != "" || file.OnRemoval != "" {
		problems = append(problems, errors.New("kinds, serviceAccountName and onRemoval cannot be used in an operator's cache: it only reads, as the operator"))
	}
	s := spec{}
	for _, w := range file.Watches {
		refuse := func(set bool, field, reason string) {
			if set {
				problems = append(problems, fmt.Errorf("watch %q: %s cannot be used in an operator's cache: %s", w.Name, field, reason))
			}
		}
		refuse(len(w.Handlers) > 0, "handlers", "its own controllers get the events")
		refuse(w.When != "", "when", "its predicates decide which events matter")
		refuse(len(w.Fields) > 0, "fields", wholeObjects)
		refuse(w.MetadataOnly, "metadataOnly", wholeObjects)
		refuse(len(w.Indexes) > 0, "indexes", "it adds its own, with IndexField")
		refuse(w.Resync != 0, "resync", "the manager's SyncPeriod sets that")
		refuse(w.AllKinds(), `the kind "*"`, "name each kind")
		refuse(w.Optional, "optional", "it decides which kinds it needs")
		refuse(w.Backfill != nil, "backfill", "remove it and its labelSelector, and set SpillDir to keep the objects out of memory")
		refuse(w.Owner != nil, "owner", "its controllers find the owner")

		kind := w.GroupVersionKind().GroupKind()
		if first, ok := s[kind]; ok {
			problems = append(problems, fmt.Errorf("watches %q and %q are both for %s: an operator has one cache of a kind", first.Name, w.Name, kind))
		}
		s[kind] = w
	}
	return s, errors.Join(problems...)
}
