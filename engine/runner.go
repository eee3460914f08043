package engine

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/watchwright/watchwright/engine/internal/apiclient"
	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/queue"
	"github.com/watchwright/watchwright/internal/report"
)

// slot is a handler's name in the spec. Its queue outlives the instances that reloads put in it, so that
// an old and a new one never run the same key at once. The engine's mu guards all but name and queue.
type slot struct {
	engine *Engine
	name   string
	log    *slog.Logger
	queue  *queue.Queue

	instance *instance
	// retired holds the kinds that the handler was once fed and is no longer. Their keys may still wait.
	retired sets.Set[schema.GroupKind]
	// runner ends the instance's [Runner], and is nil or over unless that has started in this term.
	runner     context.Context
	stopRunner context.CancelFunc
}

func (e *Engine) newSlot(name string) *slot {
	e.metrics.AddHandler(name)
	s := &slot{engine: e, name: name, log: e.options.Log.With("handler", name)}
	s.queue = queue.New(queue.Config{
		Name: name, Log: s.log, History: &e.history,
		Observe: func(outcome report.Outcome, took time.Duration) { e.metrics.Run(name, outcome, took) },
	})
	return s
}

// fill takes a newly built instance, unless the present one was built from the same. It reports which.
func (s *slot) fill(in *instance) (replaced bool) {
	old := s.instance
	if old != nil {
		s.retired = s.retired.Union(old.subjects()).Difference(in.subjects())
	}
	if replaced = old == nil || !old.sameAs(in); replaced {
		s.empty()
		s.instance = in
		in.client.attach(s.queue)
		if collector, ok := in.handler.(prometheus.Collector); ok {
			if err := s.registerer().Register(collector); err != nil {
				s.log.Error("the handler's metrics are not exported", "error", err)
			}
		}
	} else {
		old.inputs.watches.Store(in.inputs.watches.Load())
	}

	current, retired := s.instance, s.retired
	s.queue.SetWork(queue.Work{
		Workers: in.inputs.entry.Workers, Timeout: in.inputs.entry.Timeout,
		Handle: func(ctx context.Context, key object.Key) (time.Duration, error) {
			if retired.Has(key.GroupKind()) && !current.client.watchesKind(key.GroupKind()) {
				return 0, nil
			}
			result, err := current.handler.Handle(ctx, Key(key))
			return result.RequeueAfter, err
		},
	})
	return replaced
}

func (in *instance) sameAs(other *instance) bool {
	a, b := in.inputs, other.inputs
	return a.entry.Type == b.entry.Type && bytes.Equal(a.entry.Config, b.entry.Config) &&
		(!in.sawWatches || reflect.DeepEqual(a.watches.Load(), b.watches.Load()))
}

func (in *instance) subjects() sets.Set[schema.GroupKind] {
	kinds := sets.New[schema.GroupKind]()
	for _, w := range *in.inputs.watches.Load() {
		kinds.Insert(w.Subject().GroupKind())
	}
	return kinds
}

func (s *slot) registerer() prometheus.Registerer {
	return prometheus.WrapRegistererWith(prometheus.Labels{"handler": s.name}, s.engine.options.Metrics)
}

// empty ends all that the present instance has started.
func (s *slot) empty() {
	if s.instance == nil {
		return
	}
	if s.stopRunner != nil {
		s.stopRunner()
	}
	s.instance.client.detach()
	if collector, ok := s.instance.handler.(prometheus.Collector); ok {
		s.registerer().Unregister(collector)
	}
}

func (s *slot) close() {
	s.empty()
	s.queue.Close()
	s.engine.metrics.RemoveHandler(s.name)
}

func (s *slot) resume(term context.Context) {
	s.queue.Resume(term)
	if runner, ok := s.instance.handler.(Runner); ok && (s.runner == nil || s.runner.Err() != nil) {
		s.runner, s.stopRunner = context.WithCancel(term)
		go s.keepRunning(s.runner, runner)
	}
}

func (s *slot) keepRunning(ctx context.Context, runner Runner) {
	delay := wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Cap: time.Minute, Steps: math.MaxInt32}.DelayFunc()
	for {
		err := protect(func() error { return runner.Run(ctx) })
		if err == nil || ctx.Err() != nil {
			return
		}
		s.log.Warn("handler's background work failed", "error", err)
		if !apiclient.Sleep(ctx, delay()) {
			return
		}
	}
}

// protect turns a panic in a handler's code into an error.
func protect(call func() error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("panic: %v\n%s", panicked, debug.Stack())
		}
	}()
	return call()
}
