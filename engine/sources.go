package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/engine/internal/specs"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/specfile"
	"github.com/watchwright/watchwright/internal/watchdog"
)

// SpecConfigMaps selects the ConfigMaps that hold specs. Each key that ends in .yaml, .yml or .json is a source, and
// the result of each load is an Event on its ConfigMap.
//
// Whoever can write such a ConfigMap acts with the engine's RBAC permissions.
type SpecConfigMaps struct {
	// Namespace is required with a selector.
	Namespace string
	// LabelSelector is in kubectl's syntax. Default: no ConfigMap is read.
	LabelSelector string
}

// Validate returns what is wrong with the namespace or the selector.
func (c SpecConfigMaps) Validate() error {
	selector, err := labels.Parse(c.LabelSelector)
	switch {
	case c.LabelSelector == "":
		return nil
	case err != nil:
		return fmt.Errorf("%q is not a label selector such as watchwright.dev/spec=true: %w", c.LabelSelector, err)
	case selector.Empty():
		return fmt.Errorf("the label selector %q would select every ConfigMap", c.LabelSelector)
	case len(validation.IsDNS1123Label(c.Namespace)) > 0:
		return fmt.Errorf("the ConfigMaps that hold specs need a namespace, and %q is not one", c.Namespace)
	}
	return nil
}

// Permissions returns what reading the ConfigMaps and recording their Events needs, but not what their specs need.
func (c SpecConfigMaps) Permissions() []Permission {
	if c.LabelSelector == "" {
		return nil
	}
	return []Permission{
		{Kind: specs.ConfigMapKind, Verbs: []string{"list", "watch"}, Namespaces: []string{c.Namespace}},
		{Kind: eventKind, Verbs: []string{"create"}, Namespaces: []string{c.Namespace}},
	}
}

// loadFiles loads the specs that are in files. Only a fault in SpecFile is an error.
func (e *Engine) loadFiles() error {
	switch o := e.options; {
	case o.SpecFile != "" && len(o.SpecPaths) > 0:
		return errors.New("at most one of Options.SpecFile and Options.SpecPaths can be set")
	case o.SpecFile != "":
		// The follower would refuse a pipe, which can be loaded although it cannot be followed.
		data, err := watchdog.Run(context.Background(), func() ([]byte, error) { return specfile.Read(o.SpecFile) })
		e.files = specfile.NewFileFollower(o.SpecFile)
		return e.specs.LoadFile(specfile.File{Name: o.SpecFile, Data: data, Err: err})
	case len(o.SpecPaths) > 0:
		e.files = specfile.NewFollower(o.SpecPaths...)
		e.syncFiles(context.Background(), e.files.Files())
	}
	return nil
}

func (e *Engine) syncFiles(ctx context.Context, files []specfile.File) {
	origin := specs.Files
	if e.options.SpecFile != "" {
		origin = specs.Main
	}
	documents := make([]specs.Document, len(files))
	for i, file := range files {
		documents[i].File = file
	}
	e.specs.Sync(ctx, origin, documents)
}

// followSources keeps the specs up to date until ctx ends.
func (e *Engine) followSources(ctx context.Context, group *sync.WaitGroup) {
	if e.files != nil {
		group.Go(func() {
			e.files.Run(ctx, func(files []specfile.File) { e.syncFiles(ctx, files) })
		})
	}
	from := e.options.SpecConfigMaps
	if from.LabelSelector == "" {
		return
	}
	group.Go(func() {
		specs.FollowConfigMaps(ctx, &e.conn.Pool, from.Namespace, from.LabelSelector, func(documents []specs.Document) {
			e.specs.Sync(ctx, specs.ConfigMaps, documents)
			e.configMapsRead.Store(true)
		})
	})
	// Every shard loads every spec, and one Event is enough.
	if object.Shard(e.options.Shard).Has("") {
		group.Go(func() {
			for term := e.leader.AwaitTerm(ctx); term != nil; term = e.leader.AwaitTerm(ctx) {
				e.recordLoads(ctx, term)
			}
		})
	}
}

// specsReady returns nil if a spec is in effect, or if the engine only waits for files or ConfigMaps to appear.
func (e *Engine) specsReady() error {
	o, sources := e.options, *e.sources.Load()
	if o.SpecConfigMaps.LabelSelector != "" && !e.configMapsRead.Load() {
		return errors.New("the ConfigMaps that hold specs have not been read yet")
	}
	for _, source := range sources {
		if source.Running != nil {
			return nil
		}
	}
	if len(sources) == 0 && (len(o.SpecPaths) > 0 || o.SpecConfigMaps.LabelSelector != "") || o.WatchSpecs != nil {
		return nil
	}
	return errors.New("no spec is loaded")
}
