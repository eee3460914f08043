package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/watchconfig"
)

var watchSpecKind = schema.FromAPIVersionAndKind(watchconfig.APIVersion, watchconfig.Kind)

// WatchSpecs makes an engine run the WatchSpec objects of every namespace, each as its own service account and within these
// budgets. The zero value has the defaults.
type WatchSpecs struct {
	// URLPrefixes are the URLs below which their hooks may be. Default: none.
	URLPrefixes []string
	// MaxBytes limits a spec's caches together. Default: 16 MiB.
	MaxBytes int64
	// MaxWatches limits its open watches, which are one for each kind, selector and namespace. Default: 50.
	MaxWatches int
	// MaxSeries limits its gauges' series. Default: 5,000.
	MaxSeries int
	// CPU is the share of one CPU for its expressions. Default: 0.1.
	CPU float64
	// QPS limits its requests. A burst may have five seconds' worth. Default: 20.
	QPS float32
	// Renewal is the longest that a watch outlives its permission. Default: 50 seconds.
	Renewal time.Duration
}

// WithDefaults returns the options with each zero budget replaced by its default.
func (o WatchSpecs) WithDefaults() WatchSpecs {
	o.MaxBytes, o.MaxWatches, o.MaxSeries = cmp.Or(o.MaxBytes, 16<<20), cmp.Or(o.MaxWatches, 50), cmp.Or(o.MaxSeries, 5000)
	o.CPU, o.QPS, o.Renewal = cmp.Or(o.CPU, 0.1), cmp.Or(o.QPS, 20), cmp.Or(o.Renewal, 50*time.Second)
	return o
}

// Validate returns what is wrong with the budgets or the prefixes.
func (o WatchSpecs) Validate() error {
	if o.MaxBytes < 0 || o.MaxWatches < 0 || o.MaxSeries < 0 || !(o.CPU >= 0) || !(o.QPS >= 0) || o.Renewal < 0 {
		return errors.New("a budget for WatchSpecs cannot be negative")
	}
	for _, prefix := range o.URLPrefixes {
		if u, err := url.Parse(prefix); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery != "" || !isBelow(prefix, prefix) {
			return fmt.Errorf("the URL prefix %q must have only a scheme, a host and a path, as in https://hooks.example.com/shared", prefix)
		}
	}
	return nil
}

// Permissions returns all that the process itself needs for WatchSpecs. Whatever else they do, their accounts need.
func (WatchSpecs) Permissions() []Permission {
	return []Permission{
		{Kind: watchSpecKind, Verbs: []string{"list", "watch", "patch"}, ClusterWide: true},
		{Kind: watchSpecKind, Subresource: "status", Verbs: []string{"patch"}, ClusterWide: true},
		{Kind: schema.GroupVersionKind{Version: "v1", Kind: "ServiceAccount"}, Verbs: []string{"impersonate"}, ClusterWide: true},
	}
}

// tenants runs a tenant for each WatchSpec object in the shard's namespaces. A spec runs wholly in that one shard, whatever it
// watches, so its budgets hold and its status has one writer.
type tenants struct {
	// trusted is the executor of the operator's own specs, and its connection is the process's own.
	trusted *executor
	limits  WatchSpecs
	// informer is nil until run.
	informer atomic.Pointer[cache.Informer]
	// turns has an item for each tenant whose turn at a first pass is under way.
	turns chan struct{}

	mu     sync.Mutex
	byName map[types.NamespacedName]*tenant
	// hadTurn holds the namespaces that have had a turn in the term turnsOf.
	hadTurn sets.Set[string]
	turnsOf context.Context
}

func newTenants(trusted *executor, limits WatchSpecs) (*tenants, error) {
	if trusted.options.Config == nil {
		return nil, errors.New("WatchSpecs need Options.Config, to impersonate their accounts")
	}
	return &tenants{trusted: trusted, limits: limits.WithDefaults(), turns: make(chan struct{}, firstPasses), byName: map[types.NamespacedName]*tenant{}}, limits.Validate()
}

// run returns once ctx has ended and every tenant has stopped.
func (ts *tenants) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	informer, release := ts.trusted.conn.Acquire(cache.Scope{Kind: watchSpecKind, Shard: object.Shard(ts.trusted.options.Shard), Exclusive: true})
	defer release()
	ts.informer.Store(informer)
	statusChanged := async.NewSignal()
	defer informer.Subscribe(&cache.Listener{StatusChanged: statusChanged, OnEvent: func(e cache.Event) {
		name := types.NamespacedName{Namespace: e.Entry().Namespace(), Name: e.Entry().Name()}
		ts.mu.Lock()
		defer ts.mu.Unlock()
		t := ts.byName[name]
		if t == nil && e.New != nil {
			t = newTenant(ts, name)
			if !e.Listed { // A new spec waits for no other.
				t.turnIn.Store(new(ts.trusted.leader.Term()))
			}
			ts.byName[name] = t
			running.Go(func() { t.run(ctx) })
		}
		if t != nil {
			if !e.Listed && e.Old != nil && e.New != nil && e.Old.UID() == e.New.UID() && !e.Old.Deleting() && e.New.Deleting() {
				t.cascades.Store(new(!watches.BeginsOrphaning(e)))
			}
			t.latest.Store(e.New)
			t.wake.Notify()
		}
	}})()
	for logged, following := "", true; following; following = statusChanged.Wait(ctx) {
		if reason := informer.Status().Reason; reason != logged && reason != "" {
			ts.trusted.options.Log.Warn("WatchSpecs cannot be read; those that are running go on", "reason", reason)
			logged = reason
		}
	}
}

// retire removes a tenant whose object is gone, unless another of that name has come since.
func (ts *tenants) retire(t *tenant) (retired bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if retired = t.latest.Load() == nil; retired {
		delete(ts.byName, t.name)
	}
	return retired
}

// all returns the tenants in the order of their names. The nil value has none.
func (ts *tenants) all() []*tenant {
	if ts == nil {
		return nil
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return slices.SortedFunc(maps.Values(ts.byName), func(a, b *tenant) int { return cmp.Compare(a.prefix, b.prefix) })
}

// executors returns the engine's own executor, and those of its WatchSpecs.
func (e *Engine) executors() []*executor {
	all := []*executor{e.executor}
	for _, t := range e.tenants.all() {
		if x := t.executor.Load(); x != nil {
			all = append(all, x)
		}
	}
	return all
}

// WatchSpecStatus is the Ready condition of a WatchSpec object, as this process sees it. The names of its watches and handlers
// begin with "NAMESPACE:NAME:".
type WatchSpecStatus struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Ready     bool   `json:"ready"`
	Reason    string `json:"reason,omitempty"`
	Message   string `json:"message,omitempty"`
}

// addStatus adds the WatchSpecs with their watches and handlers. One that is refused is its team's concern, so only a failure to
// read them counts as that of a source.
func (ts *tenants) addStatus(status *Status) {
	if ts == nil {
		return
	}
	source := SourceStatus{Name: "watchspecs", State: SourceLoading}
	if informer := ts.informer.Load(); informer != nil {
		switch watch := informer.Status(); {
		case watch.Current():
			source.State = SourceLoaded
		case watch.Failing() && informer.Listed():
			source.State, source.Error = SourceOutdated, watch.Reason
		case watch.Failing():
			source.State, source.Error = SourceRefused, watch.Reason
		}
	}
	status.Sources = append(status.Sources, source)
	for _, t := range ts.all() {
		status.WatchSpecs = append(status.WatchSpecs, *t.summary.Load())
		if x := t.executor.Load(); x != nil {
			x.mu.Lock()
			x.addStatus(status)
			x.mu.Unlock()
		}
	}
}
