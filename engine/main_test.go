package engine_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

var server *cluster.Cluster

func TestMain(m *testing.M) { cluster.Main(m, &server, cluster.Options{}) }

var (
	configMaps = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}
	secrets    = schema.GroupVersionKind{Version: "v1", Kind: "Secret"}
)

// probe is a handler that records its keys, and lends the test its client.
type probe struct {
	// act, if set before the engine starts, is the rest of each run.
	act func(ctx context.Context, client *engine.Client, key engine.Key) error

	mu      sync.Mutex
	setup   engine.Setup
	handled []string
}

func (p *probe) factory(s engine.Setup) (engine.Handler, error) {
	return engine.HandlerFunc(func(ctx context.Context, key engine.Key) (result engine.Result, err error) {
		if p.act != nil {
			err = p.act(ctx, s.Client, key)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.handled = append(p.handled, key.Name)
		return result, err
	}), p.keep(s)
}

// keep remembers the first setup: later ones are built for reloads, and may be discarded.
func (p *probe) keep(s engine.Setup) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.setup.Client == nil {
		p.setup = s
	}
	return nil
}

func (p *probe) client() *engine.Client {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.setup.Client
}

func (p *probe) runs(name string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(p.handled), func(n string) bool { return n != name }))
}

func (p *probe) await(t *testing.T, name string, runs int) {
	t.Helper()
	cluster.Eventually(t, func() error {
		if got := p.runs(name); got < runs {
			return fmt.Errorf("%s was handled %d times, want %d", name, got, runs)
		}
		return nil
	})
}

// parse reads what follows "watches:" in a spec.
func parse(t *testing.T, watches string) *watchconfig.Spec {
	t.Helper()
	spec, err := watchconfig.Parse([]byte("apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\nwatches:\n" + watches))
	cluster.Must(t, err)
	return spec
}

// start runs an engine until the test ends, and waits until it leads and has synced.
func start(t *testing.T, options engine.Options, spec *watchconfig.Spec) *engine.Engine {
	t.Helper()
	options.Log = slog.New(slog.NewTextHandler(t.Output(), nil))
	e, err := engine.New(options)
	cluster.Must(t, err)
	cluster.Must(t, e.Load(spec))
	done := make(chan error)
	go func() { done <- e.Run(t.Context()) }()
	t.Cleanup(func() { cluster.Must(t, <-done) })
	awaitSynced(t, e)
	return e
}

func awaitSynced(t *testing.T, e *engine.Engine) {
	t.Helper()
	cluster.Eventually(t, func() error {
		status := e.Status()
		if !status.Leading || slices.ContainsFunc(status.Watches, func(w engine.WatchStatus) bool { return w.State != engine.Synced }) {
			return fmt.Errorf("status is %+v", status)
		}
		return e.Ready()
	})
}

// probedEngine is an engine with one probe, behind a proxy, in a namespace of its own.
type probedEngine struct {
	*probe
	engine    *engine.Engine
	proxy     *cluster.Proxy
	namespace string
}

// newProbedEngine puts the namespace in place of NS in the watches.
func newProbedEngine(t *testing.T, p *probe, watches string) probedEngine {
	t.Helper()
	r := probedEngine{probe: p, proxy: server.Proxy(t, server.Config), namespace: server.Namespace(t)}
	registry := &engine.Registry{}
	registry.Register("probe", p.factory)
	r.engine = start(t, engine.Options{Config: r.proxy.Config, Registry: registry}, parse(t, strings.ReplaceAll(watches, "NS", r.namespace)))
	return r
}

func (r probedEngine) ref(kind schema.GroupVersionKind, name string) engine.Ref {
	return engine.Ref{Kind: kind, Namespace: r.namespace, Name: name}
}

// put applies a ConfigMap as someone else.
func (r probedEngine) put(t *testing.T, name, labels, value string) {
	t.Helper()
	server.MustApply(t, r.namespace, fmt.Sprintf(
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, labels: {%s}}, data: {value: %q}}", name, labels, value))
}
