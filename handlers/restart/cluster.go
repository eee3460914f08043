package restart

import (
	"context"
	"iter"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
)

// cluster is what a reconcile reads and writes: an API server, or a simulation.
type cluster interface {
	// metadata returns nil if there is no such object. It and eachMetadata send no request.
	metadata(ctx context.Context, ref engine.Ref) (*metav1.ObjectMeta, error)
	eachMetadata(ctx context.Context, q engine.Query, named func(string) bool, visit func(*metav1.ObjectMeta)) error
	get(ctx context.Context, ref engine.Ref, into any) (found bool, err error)
	eachPod(ctx context.Context, q engine.Query, visit func(*corev1.Pod)) error
	// deleting asks the server whether a workload is being deleted, or is gone.
	deleting(ctx context.Context, w *workload) (bool, error)
	// writtenAt returns the last write by a manager of a source's data, or zero.
	writtenAt(ctx context.Context, ref engine.Ref) (time.Time, error)

	// put creates a record, or updates it if it has a resourceVersion. The reply replaces the argument.
	put(ctx context.Context, ref engine.Ref, record *corev1.Secret) error
	remove(ctx context.Context, ref engine.Ref, uid types.UID) error
	patch(ctx context.Context, ref engine.Ref, patch workloadPatch, into *workload) error
	event(ctx context.Context, e engine.Event)

	// awaitTurn returns how long a restart must wait. The workload keeps its place until endTurn.
	awaitTurn(w *workload, now time.Time) time.Duration
	endTurn(w *workload)
}

type server struct{ *handler }

func visitAll[T any](items iter.Seq2[T, error], visit func(T)) error {
	for item, err := range items {
		if err != nil {
			return err
		}
		visit(item)
	}
	return nil
}

func (s server) metadata(ctx context.Context, ref engine.Ref) (*metav1.ObjectMeta, error) {
	meta, err := s.Client.GetMetadata(ctx, ref)
	return meta, engine.IgnoreNotFound(err)
}

func (s server) eachMetadata(ctx context.Context, q engine.Query, named func(string) bool, visit func(*metav1.ObjectMeta)) error {
	return visitAll(s.Client.ListMetadata(ctx, q, engine.Names(named)), visit)
}

func (s server) get(ctx context.Context, ref engine.Ref, into any) (bool, error) {
	err := s.Client.Get(ctx, ref, into)
	return err == nil, engine.IgnoreNotFound(err)
}

func (s server) eachPod(ctx context.Context, q engine.Query, visit func(*corev1.Pod)) error {
	return visitAll(engine.List[corev1.Pod](ctx, s.Client, q, engine.Live()), visit)
}

func (s server) deleting(ctx context.Context, w *workload) (bool, error) {
	meta, err := s.Client.GetMetadata(ctx, w.ref, engine.Live())
	return err != nil || meta.UID != w.UID || meta.DeletionTimestamp != nil, engine.IgnoreNotFound(err)
}

// dataField finds a source's data in managedFields. An apply records stringData as it was sent.
var dataField = regexp.MustCompile(`"f:(data|binaryData|stringData)"`)

func (s server) writtenAt(ctx context.Context, ref engine.Ref) (last time.Time, _ error) {
	meta, err := s.Client.GetManagedFields(ctx, ref)
	if err != nil {
		return last, engine.IgnoreNotFound(err)
	}
	for _, entry := range meta.ManagedFields {
		if entry.Time == nil || entry.FieldsV1 == nil || !entry.Time.After(last) {
			continue
		}
		if fields, _ := entry.FieldsV1.MarshalJSON(); dataField.Match(fields) {
			last = entry.Time.UTC()
		}
	}
	return last, nil
}

func (s server) put(ctx context.Context, ref engine.Ref, record *corev1.Secret) error {
	if record.ResourceVersion == "" {
		return s.Client.Create(ctx, record, engine.WriteOptions{Into: record})
	}
	return s.Client.Patch(ctx, ref, types.MergePatchType, record, engine.WriteOptions{Into: record})
}

func (s server) remove(ctx context.Context, ref engine.Ref, uid types.UID) error {
	return engine.IgnoreNotFound(s.Client.Delete(ctx, ref, uid, engine.DeleteOptions{}))
}

func (s server) patch(ctx context.Context, ref engine.Ref, patch workloadPatch, into *workload) error {
	return s.Client.Patch(ctx, ref, types.MergePatchType, patch, engine.WriteOptions{Into: into})
}

func (s server) event(ctx context.Context, e engine.Event) { s.Client.Record(ctx, e) }

// turnLifetime is how long a turn can be used. Without a limit, restarts that were held up after they got one could all
// start together.
const turnLifetime = time.Minute

func (s server) awaitTurn(w *workload, now time.Time) time.Duration {
	turn, found := s.turns.Get(w.ref.Key(), w.UID)
	if !found || now.Sub(turn) > turnLifetime {
		turn = now.Add(s.limiter.Reserve().Delay())
		s.turns.Set(w.ref.Key(), w.UID, turn)
	}
	return turn.Sub(now)
}

func (s server) endTurn(w *workload) { s.turns.Delete(w.ref.Key()) }
