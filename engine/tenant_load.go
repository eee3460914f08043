package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/flowcontrol"

	"github.com/watchwright/watchwright/engine/internal/specs"
	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/watchdog"
	"github.com/watchwright/watchwright/watchconfig"
)

// maxWatchSpecBytes bounds the memory that compiling a WatchSpec can take. It is a size in JSON.
const maxWatchSpecBytes = 128 << 10

// version is a WatchSpec's spec at one generation.
type version struct {
	generation int64
	// document is the spec as JSON, which its object's status keeps.
	document    string
	prune       bool
	permissions []Permission
	reach       []reach
}

// load puts the object's spec in effect. If that is refused, as it still is after a restart, it falls back on the last good
// version in the status, unless a later one is running.
func (t *tenant) load(ctx context.Context) {
	document, err := specDocument(t.read.JSON())
	if err == nil {
		err = t.start(ctx, document, t.object.Generation)
	}
	if ctx.Err() != nil {
		return
	}
	repeated := t.refusal != nil && err != nil && t.refusal.Error() == err.Error()
	if t.refusal, t.retryAt = err, (time.Time{}); err == nil {
		t.log.Info("spec loaded", "generation", t.object.Generation)
		return
	}
	if status := t.object.Status; status.LastGoodGeneration > t.running.generation {
		if lastErr := t.start(ctx, []byte(status.LastGood), status.LastGoodGeneration); lastErr != nil {
			err = errors.Join(err, fmt.Errorf("so is the last good version: %w", lastErr))
		}
	}
	if errors.As(err, &specs.Temporary{}) {
		t.retryAt = time.Now().Add(specs.RetryPeriod)
	}
	if !repeated {
		t.log.Warn("spec refused", "generation", t.object.Generation, "error", err)
	}
}

// specDocument returns an object's JSON without what the server and the controller add.
func specDocument(object []byte) ([]byte, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(object, &fields); err != nil {
		return nil, err
	}
	delete(fields, "metadata")
	delete(fields, "status")
	return json.Marshal(fields)
}

func (t *tenant) start(ctx context.Context, document []byte, generation int64) error {
	c, err := t.compile(ctx, document)
	if err == nil {
		err = c.build.checkKindsNow(ctx)
	}
	if err != nil {
		return err
	}
	if t.trusted.leader.Term() != nil && t.running.document != "" {
		t.former = append(t.former, t.running) // findFormer drops it again, unless the new version has less reach.
	}
	if c.executor != t.executor.Load() {
		t.stop()
		t.stopExecutor = c.executor.run(ctx)
		t.executor.Store(c.executor)
	}
	// A handler must not make again what the end of its spec is about to release.
	c.executor.load(c.build, func() { c.executor.frozen = t.object.DeletionTimestamp != nil })
	c.executor.changed.Notify()
	t.running = version{
		generation: generation, document: string(document), prune: c.spec.OnRemoval == watchconfig.Prune,
		permissions: c.build.permissions(c.spec), reach: c.build.reach(),
	}
	t.caughtUpIn, t.freedIn = nil, nil
	return nil
}

type compiled struct {
	spec  *watchconfig.Spec
	build *build
	// executor is the running one, unless the account has changed.
	executor *executor
}

// compile charges the spec's budget of CPU.
func (t *tenant) compile(ctx context.Context, document []byte) (c compiled, err error) {
	if len(document) > maxWatchSpecBytes {
		return c, fmt.Errorf("the spec is larger than the limit of %d KiB for a WatchSpec object; split it", maxWatchSpecBytes>>10)
	}
	ended := t.meter.Run(ctx, func() {
		c, err = watchdog.Run(ctx, func() (compiled, error) { return t.build(document) })
	})
	return c, errors.Join(ended, err)
}

// build starts nothing and changes nothing, because it is left behind if it takes too long.
func (t *tenant) build(document []byte) (c compiled, err error) {
	if c.spec, err = watchconfig.ParseObject(t.name, document); err != nil {
		return c, err
	}
	needed := 0
	for _, w := range c.spec.Watches {
		needed += max(len(w.Namespaces), 1)
	}
	if most := t.limits.MaxWatches; max(needed, len(c.spec.Instances())) > most {
		return c, fmt.Errorf("the spec has %d watches, counting one for each namespace, and %d handlers; the budget for each is %d", needed, len(c.spec.Instances()), most)
	}
	if c.executor = t.executor.Load(); c.executor == nil || c.executor.account != c.spec.Account() {
		limits := cache.Limits{Bytes: t.limits.MaxBytes, Watches: t.limits.MaxWatches, Renewal: t.limits.Renewal}
		conn, err := t.trusted.conn.Isolated(c.spec.Account(), t.requests, limits)
		if err != nil {
			return c, err
		}
		c.executor = t.trusted.newExecutor(conn, watches.Config{Meter: t.meter, Active: t.active})
		c.executor.account, c.executor.prefix, c.executor.limits, c.executor.mayRun = c.spec.Account(), t.prefix, &t.limits, t.hasHadTurn
	}
	c.build, err = t.trusted.options.Registry.build(c.spec, c.executor.clientDeps, t.log)
	return c, err
}

// run starts an executor that follows the leadership by itself.
func (e *executor) run(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	e.start()
	go e.followChanges(ctx)
	return func() {
		cancel()
		e.freeze()
		e.stop()
	}
}

// freeze pauses the handlers for good, and waits a little for the reconciles that have started.
func (e *executor) freeze() {
	e.mu.Lock()
	e.frozen = true
	e.pauseOrResume()
	e.mu.Unlock()
	e.awaitReconciles()
}

func (e *executor) awaitReconciles() {
	deadline, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	for _, r := range *e.runners.Load() {
		r.queue.Drain(deadline)
	}
}

func (t *tenant) stop() {
	if t.executor.Load() != nil {
		t.stopExecutor()
		t.executor.Store(nil)
	}
	t.running, t.stopExecutor = version{}, nil
}

// releasers returns the running handlers that leave something behind.
func (t *tenant) releasers() (all []*instance) {
	if x := t.executor.Load(); x != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		for _, r := range *x.runners.Load() {
			all = append(all, r.instance)
		}
	}
	return releasers(all)
}

func releasers(instances []*instance) []*instance {
	return slices.DeleteFunc(slices.Clone(instances), func(in *instance) bool { _, ok := in.handler.(Releaser); return !ok })
}

// requestLimiter is a rate limit that remembers when it last made a request wait.
type requestLimiter struct {
	flowcontrol.RateLimiter
	// waited is in Unix nanoseconds.
	waited atomic.Int64
}

func newRequestLimiter(qps float32) *requestLimiter {
	return &requestLimiter{RateLimiter: flowcontrol.NewTokenBucketRateLimiter(qps, max(int(5*qps), 1))}
}

func (l *requestLimiter) Wait(ctx context.Context) error {
	if l.TryAccept() {
		return nil
	}
	l.waited.Store(time.Now().UnixNano())
	return l.RateLimiter.Wait(ctx)
}
