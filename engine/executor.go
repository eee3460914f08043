package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/watchwright/watchwright/engine/internal/watches"
	"github.com/watchwright/watchwright/engine/internal/webhook"
	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/connection"
)

// executor runs the watches and handlers of specs that share their names and their connection. Nothing that it does takes a
// lock of another executor, or time that grows with them.
type executor struct {
	*process
	clientDeps
	webhooks *webhook.Server // nil unless they are served
	// account is the user that a WatchSpec object's executor impersonates.
	account string
	// mayRun, if set, keeps the handlers paused in a term for which it is false.
	mayRun func(term context.Context) bool
	// changed asks for a call to pauseOrResume.
	changed    async.Signal
	runners    handlerRunners
	background backgroundRuns
	servers    backgroundRuns

	// mu is taken after the lock of specs. Slow work is never done under it, because Status needs it.
	mu sync.Mutex
	// loaded holds the last good version of every spec. It is in effect while running is true.
	loaded *build
	// replaying names the handlers that have a new instance, until a load has queued their objects again.
	replaying []string
	// frozen keeps the handlers paused.
	frozen      bool
	exportCheck exportCheck
	// running is written under mu, and is atomic so that Ready never waits.
	running atomic.Bool
}

// newExecutor takes the part of the watches' config that is not the same for every executor.
func (p *process) newExecutor(conn *connection.Connection, config watches.Config) *executor {
	e := &executor{process: p, changed: async.NewSignal(), loaded: &build{}}
	e.runners.Store(&map[string]*handlerRunner{})
	config.Leader, config.Log, config.History, config.Metrics = p.leader, p.options.Log, &p.history, p.metrics
	config.Queues, config.Changed = &e.runners, e.changed
	e.clientDeps = clientDeps{conn: conn, watches: watches.NewSet(config), tls: p.options.TLS}
	return e
}

func (e *executor) start() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.running.Store(true)
	e.apply(e.loaded)
}

func (e *executor) stop() {
	e.mu.Lock()
	e.apply(&build{})
	e.running.Store(false)
	e.mu.Unlock()
	deadline, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	e.servers.wait(deadline) // They finish their requests.
	e.watches.Stop()
	e.conn.Wait()
}

// load puts a build in effect, unless it is nil. It calls also under the lock, so that a status shows both changes or neither.
func (e *executor) load(b *build, also func()) {
	var replaced []string
	e.mu.Lock()
	if b != nil {
		if e.loaded = b; e.running.Load() {
			replaced = e.apply(b)
		}
	}
	e.replaying = replaced
	also()
	e.mu.Unlock()
	for _, name := range replaced {
		e.watches.Replay(name)
	}
	e.mu.Lock()
	e.replaying = nil
	e.mu.Unlock()
}

// apply starts a build in place of the running one, and returns the handlers that have a new instance. It cannot fail.
// The caller must hold e.mu.
func (e *executor) apply(b *build) (replaced []string) {
	before, after := *e.runners.Load(), make(map[string]*handlerRunner, len(b.instances))
	var reconfigured []string
	var kept []*instance
	for _, in := range b.instances {
		name := in.client.handler
		if after[name] = before[name]; after[name] == nil {
			after[name] = e.newRunner(name)
		}
		if old := after[name].instance; old == nil || !old.sameConfig(in) {
			reconfigured = append(reconfigured, name)
		}
		if after[name].setInstance(in) {
			replaced = append(replaced, name)
		}
		kept = append(kept, after[name].instance)
	}
	for name, r := range before {
		if after[name] == nil {
			r.stopInstance()
			r.queue.Close()
			r.mapQueue.Close()
			e.metrics.RemoveHandler(name)
		}
	}
	e.runners.Store(&after)

	for _, name := range replaced {
		after[name].serve(&e.servers)
	}
	// Webhooks must belong to the instances that run, which may be older than those in the build.
	if e.webhooks != nil {
		e.webhooks.SetHooks(hooks(kept...))
	}
	e.watches.Apply(b.watches, reconfigured)
	e.pauseOrResume()
	return replaced
}

// followChanges pauses and resumes the handlers as their watches and the leadership change, until ctx ends.
func (e *executor) followChanges(ctx context.Context) {
	for e.changed.Wait(ctx) {
		e.mu.Lock()
		e.pauseOrResume()
		e.mu.Unlock()
		e.watches.Active.Notify()
	}
}

// pauseOrResume runs each handler whose watches have synced, if the process leads, and pauses the others. The caller
// must hold e.mu.
func (e *executor) pauseOrResume() {
	e.watches.Advance()
	term, held := e.leader.Term(), e.watches.Holding()
	paused := term == nil || e.frozen || e.mayRun != nil && !e.mayRun(term)
	for name, r := range *e.runners.Load() {
		if paused || len(held[name].Watches) > 0 {
			r.pause()
		} else {
			r.resume(term, held[name].Namespaces, &e.background)
		}
	}
}

// drain waits for the reconciles of a term that has ended, and reports whether all Run calls have returned by the deadline.
func (e *executor) drain(deadline context.Context) bool {
	for _, r := range *e.runners.Load() {
		for _, q := range r.queues() {
			q.Drain(deadline)
			// A standby gets no events, so keys left here would outlive their objects. The next term queues every object.
			q.Clear()
		}
	}
	return e.background.wait(deadline)
}
