// Package ondemand runs the watches that a handler starts for its parents, for as long as some parent needs them.
package ondemand

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

// Watches counts the parents that need each watch. It is safe for concurrent use.
type Watches struct {
	client *engine.Client
	prefix string
	// toKeys is nil unless the watches are mapped.
	toKeys engine.MapFunc

	mu      sync.Mutex
	running map[string]*runningWatch
	held    map[engine.Key][]*runningWatch
}

type runningWatch struct {
	name    string
	parents int
	// whole is set if the watch caches whole objects.
	whole bool
}

// New returns an empty set of watches. Their names begin with prefix, which must be unique within the handler.
func New(client *engine.Client, prefix string) *Watches {
	return &Watches{
		client: client, prefix: prefix,
		running: map[string]*runningWatch{}, held: map[engine.Key][]*runningWatch{},
	}
}

// NewMapped is [New] for watches whose keys go to toKeys. See [engine.Client.StartMappedWatch].
func NewMapped(client *engine.Client, prefix string, toKeys engine.MapFunc) *Watches {
	ws := New(client, prefix)
	ws.toKeys = toKeys
	return ws
}

// MetadataWatch describes a metadata-only watch. An empty namespace or name in scope matches any.
func MetadataWatch(scope engine.Ref, labelSelector string) watchconfig.Watch {
	w := watchconfig.Watch{APIVersion: scope.Kind.GroupVersion().String(), Kind: scope.Kind.Kind, LabelSelector: labelSelector, MetadataOnly: true}
	if scope.Namespace != "" {
		w.Namespaces = []string{scope.Namespace}
	}
	if scope.Name != "" {
		w.FieldSelector = byName(scope.Name)
	}
	return w
}

func byName(name string) string { return fields.OneTermEqualSelector("metadata.name", name).String() }

// Set acquires the wanted watches for a parent and releases its others.
func (ws *Watches) Set(parent engine.Key, wanted ...watchconfig.Watch) error {
	for _, w := range wanted {
		if err := ws.Acquire(parent, w); err != nil {
			return err
		}
	}
	ws.Release(parent, wanted...)
	return nil
}

// name is a label of metrics, so it is the same whether the watch caches metadata or whole objects.
func (ws *Watches) name(w watchconfig.Watch) string {
	sum := sha256.Sum256(hashInput(w))
	return fmt.Sprintf("%s-%.40s-%x", ws.prefix, strings.ToLower(w.Kind), sum[:6])
}

// Acquire records that a parent needs a watch, and starts the watch if no other parent does. Once a parent has
// asked for whole objects, the watch caches them until it stops.
func (ws *Watches) Acquire(parent engine.Key, w watchconfig.Watch) error {
	_, err := ws.TryAcquire(parent, w, math.MaxInt)
	return err
}

// TryAcquire is [Watches.Acquire], except that it starts no watch while limit or more are running.
func (ws *Watches) TryAcquire(parent engine.Key, w watchconfig.Watch, limit int) (acquired bool, err error) {
	w.Name = ws.name(w)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	running := ws.running[w.Name]
	if running == nil && len(ws.running) >= limit {
		return false, nil
	}
	if running == nil || !w.MetadataOnly && !running.whole {
		if err := ws.start(w); err != nil {
			return false, fmt.Errorf("watching %s: %w", w.Kind, err)
		}
		if running == nil {
			running = &runningWatch{name: w.Name}
			ws.running[w.Name] = running
		}
		running.whole = !w.MetadataOnly
	}
	if !slices.Contains(ws.held[parent], running) {
		running.parents++
		ws.held[parent] = append(ws.held[parent], running)
	}
	return true, nil
}

func (ws *Watches) start(w watchconfig.Watch) error {
	if ws.toKeys == nil {
		return ws.client.StartWatch(w)
	}
	// The engine gives each watch's function the keys of all the watches of its kind.
	return ws.client.StartMappedWatch(w, func(ctx context.Context, key engine.Key) ([]engine.Key, error) {
		if len(w.Namespaces) > 0 && !slices.Contains(w.Namespaces, key.Namespace) || w.FieldSelector != "" && w.FieldSelector != byName(key.Name) {
			return nil, nil
		}
		// The events of the first list come just before the cache answers reads. After a failure, toKeys asks the server.
		_ = ws.client.AwaitWatch(ctx, w.Name)
		return ws.toKeys(ctx, key)
	})
}

// Await blocks until a watch that has been acquired has synced. See [engine.Client.AwaitWatch].
func (ws *Watches) Await(ctx context.Context, w watchconfig.Watch) error {
	return ws.client.AwaitWatch(ctx, ws.name(w))
}

// Release gives up all of a parent's watches except those given, and stops the ones that no parent needs.
func (ws *Watches) Release(parent engine.Key, except ...watchconfig.Watch) {
	keep := sets.New[string]()
	for _, w := range except {
		keep.Insert(ws.name(w))
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	held := slices.DeleteFunc(ws.held[parent], func(running *runningWatch) bool {
		if keep.Has(running.name) {
			return false
		}
		if running.parents--; running.parents == 0 {
			delete(ws.running, running.name)
			ws.client.StopWatch(running.name)
		}
		return true
	})
	if len(held) == 0 {
		delete(ws.held, parent)
	} else {
		ws.held[parent] = held
	}
}
