package children

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/watchconfig"
)

// Watches runs each on-demand watch for as long as some parent needs it.
type Watches struct {
	client *engine.Client
	// started is told of each new watch.
	started chan struct{}

	mu    sync.Mutex
	users map[string]int
	held  map[engine.Key]sets.Set[string]
}

func newWatches(client *engine.Client) *Watches {
	return &Watches{client: client, started: make(chan struct{}, 1), users: map[string]int{}, held: map[engine.Key]sets.Set[string]{}}
}

// MetadataWatch describes a watch on the metadata of a kind, in one namespace or in all, of one name or of all.
func MetadataWatch(ref engine.Ref, labelSelector string) watchconfig.Watch {
	w := watchconfig.Watch{APIVersion: ref.Kind.GroupVersion().String(), Kind: ref.Kind.Kind, LabelSelector: labelSelector, MetadataOnly: true}
	if ref.Namespace != "" {
		w.Namespaces = []string{ref.Namespace}
	}
	if ref.Name != "" {
		w.FieldSelector = fields.OneTermEqualSelector("metadata.name", ref.Name).String()
	}
	return w
}

// Set makes wanted the watches that the parent needs for one purpose, which is a word that begins their names.
func (ws *Watches) Set(parent engine.Key, purpose string, wanted []watchconfig.Watch) error {
	for _, w := range wanted {
		if err := ws.acquire(parent, purpose, w); err != nil {
			return err
		}
	}
	ws.retain(parent, purpose, wanted)
	return nil
}

func watchName(purpose string, w watchconfig.Watch) string {
	data, _ := json.Marshal(w) // It holds only strings and numbers.
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%s-%.40s-%x", purpose, strings.ToLower(w.Kind), sum[:6])
}

func (ws *Watches) acquire(parent engine.Key, purpose string, w watchconfig.Watch) error {
	w.Name = watchName(purpose, w)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.held[parent].Has(w.Name) {
		return nil
	}
	if ws.users[w.Name] == 0 {
		if err := ws.client.StartWatch(w); err != nil {
			return fmt.Errorf("watching %s: %w", w.Kind, err)
		}
		select {
		case ws.started <- struct{}{}:
		default:
		}
	}
	ws.users[w.Name]++
	if ws.held[parent] == nil {
		ws.held[parent] = sets.New[string]()
	}
	ws.held[parent].Insert(w.Name)
	return nil
}

// retain releases the parent's watches for a purpose, but for those wanted. It starts none.
func (ws *Watches) retain(parent engine.Key, purpose string, wanted []watchconfig.Watch) {
	names := sets.New[string]()
	for _, w := range wanted {
		names.Insert(watchName(purpose, w))
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for name := range ws.held[parent] {
		if !strings.HasPrefix(name, purpose) || names.Has(name) {
			continue
		}
		ws.held[parent].Delete(name)
		if ws.users[name]--; ws.users[name] == 0 {
			delete(ws.users, name)
			ws.client.StopWatch(name)
		}
	}
	if len(ws.held[parent]) == 0 {
		delete(ws.held, parent)
	}
}

func (ws *Watches) releaseAll(parent engine.Key) { ws.retain(parent, "", nil) }

func (p *Parent) childWatch(e entry) watchconfig.Watch {
	scope := engine.Ref{Kind: e.ref().Kind}
	if p.m.confined() {
		scope.Namespace = e.namespace
	}
	w := MetadataWatch(scope, labels.Set{handlerLabel: p.m.setup.Name, parentKindLabel: p.Ref.Kind.Kind}.String())
	w.Owner = &watchconfig.Owner{APIVersion: p.Ref.Kind.GroupVersion().String(), Kind: p.Ref.Kind.Kind, Annotation: parentAnnotation}
	return w
}

// watch is called only for a child that is proved or desired, so that a forged inventory starts nothing.
func (p *Parent) watch(e entry) error {
	return p.m.Watches.acquire(p.Ref.Key(), "children", p.childWatch(e))
}

// trimWatches ends a pass. It stops the watches of kinds that the parent has no more children of, and follows a
// parent that no watch selects, whose deletion would otherwise hang on the finalizer.
func (p *Parent) trimWatches() error {
	var wanted []watchconfig.Watch
	seen := sets.New[engine.Ref]()
	for _, e := range p.inventory {
		if scope := (engine.Ref{Kind: e.ref().Kind, Namespace: e.namespace}); e.uid != shared && !seen.Has(scope) {
			seen.Insert(scope)
			wanted = append(wanted, p.childWatch(e))
		}
	}
	p.m.Watches.retain(p.Ref.Key(), "children", wanted)
	var self []watchconfig.Watch
	if !p.Selected {
		self = append(self, MetadataWatch(p.Ref, ""))
	}
	return p.m.Watches.Set(p.Ref.Key(), "parent", self)
}
