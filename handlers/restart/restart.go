// Package restart is the handler that rolls out a Deployment, StatefulSet or DaemonSet when the data that it uses in a
// ConfigMap or Secret changes. It reads Reloader's annotations. See docs/restart.md.
//
// In this package a source is a ConfigMap or a Secret.
package restart

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/keystate"
	"github.com/watchwright/watchwright/handlers/internal/watched"
	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/watchconfig"
)

var (
	configMapKind = schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}
	podKind       = schema.GroupVersionKind{Version: "v1", Kind: "Pod"}
	eventKind     = schema.GroupVersionKind{Version: "v1", Kind: "Event"}
	sourceKinds   = []schema.GroupVersionKind{configMapKind, wellknown.Secret}
)

type config struct {
	Delay             string `json:"delay"`
	RestartsPerMinute int    `json:"restartsPerMinute"`
	Burst             int    `json:"burst"`
	AutoReloadAll     bool   `json:"autoReloadAll"`
}

type handler struct {
	engine.Setup
	delay         time.Duration
	autoReloadAll bool
	kinds         []schema.GroupVersionKind
	watches       []watchconfig.Watch
	users         userIndex
	limiter       *rate.Limiter
	// turns holds the time at which the limiter lets a workload restart.
	turns keystate.Map[time.Time]
}

// New is the handler's [engine.Factory].
func New(s engine.Setup) (engine.Handler, error) {
	s.Confine() // The handler does nothing that RBAC does not cover.
	c := config{Delay: "5s", RestartsPerMinute: 30, Burst: 10}
	if err := s.DecodeConfig(&c); err != nil {
		return nil, err
	}
	var problems []error
	delay, err := time.ParseDuration(c.Delay)
	if err != nil || delay <= 0 || delay > time.Hour {
		problems = append(problems, s.ConfigError(fmt.Errorf("%q is not a positive duration of at most 1h, such as 5s", c.Delay), "delay"))
	}
	if c.RestartsPerMinute < 1 {
		problems = append(problems, s.ConfigError(errors.New("must be at least 1"), "restartsPerMinute"))
	}
	if c.Burst < 1 {
		problems = append(problems, s.ConfigError(errors.New("must be at least 1"), "burst"))
	}
	h := &handler{Setup: s, delay: delay, autoReloadAll: c.AutoReloadAll, limiter: rate.NewLimiter(rate.Limit(c.RestartsPerMinute)/60, c.Burst)}
	for _, w := range s.Watches() {
		kind := w.GroupVersionKind()
		if w.Owner != nil || w.APIVersion != "apps/v1" || !slices.Contains([]string{deployment, statefulSet, daemonSet}, kind.Kind) {
			problems = append(problems, fmt.Errorf("watch %s must be of an apps/v1 Deployment, StatefulSet or DaemonSet, with no owner", w.Name))
		}
		if !slices.Contains(h.kinds, kind) {
			h.kinds = append(h.kinds, kind)
		}
	}
	h.watches = sourceWatches(s.Watches(), h.recordSelector())
	return h, errors.Join(problems...)
}

// Permissions implements [engine.Requirer].
func (h *handler) Permissions() []engine.Permission {
	all := []engine.Permission{
		{Kind: configMapKind, Verbs: []string{"get", "list", "watch"}},
		{Kind: wellknown.Secret, Verbs: []string{"get", "list", "watch", "create", "patch", "delete"}},
		{Kind: podKind, Verbs: []string{"list"}},
		{Kind: eventKind, Verbs: []string{"create", "patch"}},
	}
	for _, kind := range h.kinds {
		all = append(all, engine.Permission{Kind: kind, Verbs: []string{"patch"}})
	}
	return all
}

// Run implements [engine.Runner]. It forgets the workloads that were deleted while another process was the leader.
func (h *handler) Run(context.Context) error {
	for _, key := range h.users.workloads() {
		h.Client.Enqueue(key)
	}
	return nil
}

func (h *handler) recordSelector() string { return recordLabel + "=" + h.StoredName() }

// Release implements [engine.Releaser]. It deletes the records, and leaves the stamps: removing one would start a rollout.
func (h *handler) Release(ctx context.Context, _ bool) error {
	for _, namespace := range watched.Namespaces(h.watches) {
		query := engine.Query{Kind: wellknown.Secret, Namespace: namespace, LabelSelector: h.recordSelector(), FieldSelector: "type=" + string(recordType)}
		for meta, err := range h.Client.ListMetadata(ctx, query, engine.Live()) {
			if err == nil {
				err = server{h}.remove(ctx, engine.Ref{Kind: wellknown.Secret, Namespace: meta.Namespace, Name: meta.Name}, meta.UID)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Handle implements [engine.Handler].
func (h *handler) Handle(ctx context.Context, key engine.Key) (engine.Result, error) {
	w, err := h.selected(ctx, key)
	if err != nil {
		return engine.Result{}, err
	}
	if w == nil {
		h.users.set(key, nil, rules{})
		h.turns.Delete(key)
		h.Client.SetBlocked(key, engine.Blocked{})
		return engine.Result{}, nil
	}
	if err := h.awaitWatches(ctx); err != nil {
		return engine.Result{}, err
	}
	p := h.newPass(server{h}, w, time.Now(), h.delay)
	h.users.set(key, p.interests(), p.rules) // Before any read, so that no change is missed.
	wait, err := p.reconcile(ctx)
	if p.record == nil || p.record.Change == nil {
		h.turns.Delete(key)
	}
	h.Client.SetBlocked(key, engine.Blocked{Note: p.note})
	if apierrors.IsConflict(err) {
		return engine.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	return engine.Result{RequeueAfter: wait}, err
}

// selected returns nil if the workload is gone or going, or no watch selects it.
func (h *handler) selected(ctx context.Context, key engine.Key) (*workload, error) {
	ref := h.Ref(key)
	if selected, err := h.Client.Selected(ctx, ref); !selected || err != nil {
		return nil, err
	}
	w, err := engine.Get[workload](ctx, h.Client, ref, engine.Fields("spec", "status"))
	if err != nil || w.DeletionTimestamp != nil {
		return nil, engine.IgnoreNotFound(err)
	}
	w.ref = ref
	return w, nil
}
