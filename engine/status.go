package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/watchwright/watchwright/internal/object"
)

// WatchState is the one state that a watch is in.
type WatchState string

// A watch lets its handlers run when it is Synced or Degraded, or when it is optional and its kind is absent. A watch
// that fails in only some of its namespaces shows that failure, and lets its handlers run in the others.
const (
	// Syncing: it is listing, or cannot reach the server.
	Syncing WatchState = "Syncing"
	// Synced: the cache follows the server.
	Synced WatchState = "Synced"
	// WaitingForKind: the kind is not served, or its API group is down.
	WaitingForKind WatchState = "WaitingForKind"
	// Forbidden: the server refuses the list or the watch.
	Forbidden WatchState = "Forbidden"
	// Degraded: whole objects exceed maxBytes, so the cache holds metadata and reads are live.
	Degraded WatchState = "Degraded"
	// Failed: even metadata exceeds maxBytes, or the watch cannot apply to its kind.
	Failed WatchState = "Failed"
)

// Status is what an engine is doing now.
type Status struct {
	Leading bool `json:"leading"`
	// Shard is "I/N", or empty without shards.
	Shard string `json:"shard,omitempty"`
	// ShardConflict names a live Lease of another shard count, which keeps this process from leading.
	ShardConflict string `json:"shardConflict,omitempty"`
	// ReloadError says why the latest spec is not in effect. With several sources, it has the errors of all.
	ReloadError string            `json:"reloadError,omitempty"`
	Sources     []SourceStatus    `json:"sources"`
	Watches     []WatchStatus     `json:"watches"`
	Handlers    []HandlerStatus   `json:"handlers"`
	WatchSpecs  []WatchSpecStatus `json:"watchSpecs,omitempty"`
}

// WatchStatus describes a watch from the spec, or one that a handler started.
type WatchStatus struct {
	Name       string     `json:"name"`
	APIVersion string     `json:"apiVersion"`
	Kind       string     `json:"kind"`
	State      WatchState `json:"state"`
	Reason     string     `json:"reason,omitempty"`
	Optional   bool       `json:"optional,omitempty"`
	// Objects and Bytes are the cache's. Watches that share one each report all of it.
	Objects  int   `json:"objects"`
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"maxBytes,omitempty"`
	// Errors counts the cache's failed discovery, list and watch requests.
	Errors int64 `json:"errors,omitempty"`
	// Owner is "Kind.group".
	Owner    string   `json:"owner,omitempty"`
	Handlers []string `json:"handlers,omitempty"`
	// Backfill is Waiting, Running, Retrying or Done; empty for a watch without one.
	Backfill string `json:"backfill,omitempty"`
	// BackfillError says why it is Retrying.
	BackfillError string `json:"backfillError,omitempty"`
}

// HandlerStatus describes a handler and its queue.
type HandlerStatus struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	QueueDepth int    `json:"queueDepth"`
	Running    int    `json:"running"`
	// Stalled counts the reconciles that have outlived their timeout.
	Stalled int `json:"stalled,omitempty"`
	// Failing counts the keys whose latest reconcile failed, and LatestFailure is the most recent of those failures.
	Failing       int      `json:"failing,omitempty"`
	LatestFailure *Failure `json:"latestFailure,omitempty"`
	// HeldBy names the watches that the handler is paused for.
	HeldBy []string `json:"heldBy,omitempty"`
	// HeldNamespaces are the namespaces that the handler is paused in, because one of its watches fails only there.
	HeldNamespaces []string `json:"heldNamespaces,omitempty"`
	// Looping names the keys that keep triggering themselves.
	Looping []string `json:"looping,omitempty"`
	// HeldDeletions counts the deletions that wait for the line "confirm: CONFIRM" in the handler's entry.
	HeldDeletions int    `json:"heldDeletions,omitempty"`
	Confirm       string `json:"confirm,omitempty"`
	// UndoneWrites has a line for each object with a write that someone else keeps undoing.
	UndoneWrites []string `json:"undoneWrites,omitempty"`
	// Progress is set if the handler is a [ProgressReporter].
	Progress []Progress `json:"progress,omitempty"`
}

// ProgressReporter is a handler whose objects take long to finish, such as training jobs. The status page shows them.
type ProgressReporter interface {
	// Progress must not block, and must not call the engine.
	Progress() []Progress
}

// Progress says how far one object has got.
type Progress struct {
	// Object is "namespace/name".
	Object string `json:"object"`
	// Percent and RemainingSeconds are nil if they are unknown.
	Percent          *int32 `json:"percent,omitempty"`
	RemainingSeconds *int32 `json:"remainingSeconds,omitempty"`
}

// Failure is a reconcile that ended in an error, a panic or a timeout.
type Failure struct {
	Key   string `json:"key"`
	Error string `json:"error"`
	// NextRetry is zero if the key is being retried now, or if the error was [Terminal].
	NextRetry time.Time `json:"nextRetry,omitzero"`
}

// Status returns the sources in their order, and the watches and handlers, each sorted by name.
func (e *Engine) Status() Status {
	e.mu.Lock()
	status := Status{
		Leading: e.leader.Term() != nil, Shard: object.Shard(e.options.Shard).String(), ShardConflict: e.leader.ShardConflict(),
		Sources: []SourceStatus{}, Watches: []WatchStatus{}, Handlers: []HandlerStatus{},
	}
	for _, source := range *e.sources.Load() {
		status.Sources = append(status.Sources, sourceStatus(source))
	}
	e.addStatus(&status)
	e.mu.Unlock()
	e.tenants.addStatus(&status)
	status.ReloadError = reloadError(status.Sources)
	return status
}

// addStatus adds the executor's watches and handlers. The caller must hold e.mu.
func (e *executor) addStatus(status *Status) {
	for _, w := range e.watches.Snapshots() {
		s := WatchStatus{
			Name: w.Name, APIVersion: w.APIVersion, Kind: w.Kind, State: WatchState(w.State), Reason: w.Reason, Optional: w.Optional,
			Objects: w.Objects, Bytes: w.Bytes, MaxBytes: w.MaxBytes, Errors: w.Errors, Handlers: slices.Clone(w.Handlers),
			Backfill: w.Progress, BackfillError: w.BackfillError,
		}
		if w.Owner != nil {
			s.Owner = w.Subject().GroupKind().String()
		}
		status.Watches = append(status.Watches, s)
	}
	runners, held, unfiltered := *e.runners.Load(), e.watches.Holding(), e.watches.Unfiltered()
	for _, name := range slices.Sorted(maps.Keys(runners)) {
		stats, mapping := runners[name].queue.Stats(), runners[name].mapQueue.Stats()
		s := HandlerStatus{
			Name: name, Type: runners[name].instance.inputs.entry.Type,
			QueueDepth: unfiltered[name] + stats.Waiting + mapping.Waiting, Running: stats.Running + mapping.Running, Stalled: stats.Stalled + mapping.Stalled,
			HeldBy: held[name].Watches, HeldNamespaces: held[name].Namespaces,
		}
		var latest time.Time
		for _, q := range runners[name].queues() {
			count, f := q.Failing()
			if s.Failing += count; f.Time.After(latest) {
				latest, s.LatestFailure = f.Time, &Failure{Key: f.Key.String(), Error: f.Error, NextRetry: f.NextRetry}
			}
		}
		for _, key := range runners[name].queue.Looping() {
			s.Looping = append(s.Looping, key.String())
		}
		slices.Sort(s.Looping)
		if status.Leading {
			runners[name].instance.addBlocked(&s)
		}
		if reporter, ok := runners[name].instance.handler.(ProgressReporter); ok {
			s.Progress = reporter.Progress()
		}
		status.Handlers = append(status.Handlers, s)
	}
}
