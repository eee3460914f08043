package reconcile

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

// Notes holds what a handler remembers of each job, to save work. The zero value is empty, and a handler
// must be right with it. It is safe for concurrent use.
type Notes[T any] struct {
	mu   sync.Mutex
	jobs map[types.NamespacedName]*noteEntry[T]
}

type noteEntry[T any] struct {
	uid   types.UID
	value T
}

// Get returns the job's note. That of an earlier job of the same name does not count.
func (n *Notes[T]) Get(job *api.TrainJob) (value T) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if found := n.jobs[types.NamespacedName{Namespace: job.Namespace, Name: job.Name}]; found != nil && found.uid == job.UID {
		return found.value
	}
	return value
}

// Set replaces the job's note.
func (n *Notes[T]) Set(job *api.TrainJob, value T) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.jobs == nil {
		n.jobs = map[types.NamespacedName]*noteEntry[T]{}
	}
	n.jobs[types.NamespacedName{Namespace: job.Namespace, Name: job.Name}] = &noteEntry[T]{job.UID, value}
}

// Forget drops the note of a job that has gone.
func (n *Notes[T]) Forget(key engine.Key) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.jobs, types.NamespacedName{Namespace: key.Namespace, Name: key.Name})
}

// Each visits every note under a lock: visit must not use n.
func (n *Notes[T]) Each(visit func(types.NamespacedName, T)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for name, found := range n.jobs {
		visit(name, found.value)
	}
}

// QueueGone queues the noted jobs that the cache no longer has, so that their runs forget them. It begins each
// term: no key tells of a job that went while this process did not lead.
func (n *Notes[T]) QueueGone(ctx context.Context, client *engine.Client) {
	var jobs []engine.Ref
	n.Each(func(job types.NamespacedName, _ T) {
		jobs = append(jobs, engine.Ref{Kind: api.TrainJobKind, Namespace: job.Namespace, Name: job.Name})
	})
	for _, job := range jobs {
		if _, err := client.GetMetadata(ctx, job, engine.TrustMiss()); err != nil {
			client.Enqueue(job.Key())
		}
	}
}
