package reconcile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

var (
	// ErrNameTaken means that another object has a child's name.
	ErrNameTaken = errors.New("exists and does not belong to this TrainJob")
	// ErrStale means that the server has a newer TrainJob, whose event is on its way.
	ErrStale = errors.New("the TrainJob has changed")
)

// ReadJob returns the TrainJob of a key, or nil if there is nothing for this controller to do about it.
func ReadJob(ctx context.Context, client *engine.Client, key engine.Key) (*api.TrainJob, error) {
	// A job that the watch does not select is not ours either, and an event will tell if it becomes so.
	return readJob(ctx, client, engine.Ref{Kind: api.TrainJobKind, Namespace: key.Namespace, Name: key.Name}, engine.TrustMiss())
}

func readJob(ctx context.Context, client *engine.Client, ref engine.Ref, opt engine.ReadOption) (*api.TrainJob, error) {
	var raw json.RawMessage
	if err := client.Get(ctx, ref, &raw, opt); err != nil {
		return nil, IgnoreNotFound(err)
	}
	var job api.TrainJob
	if err := api.Decode(raw, &job); err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref, err)
	}
	if !job.Ours() || job.DeletionTimestamp != nil {
		return nil, nil
	}
	return &job, nil
}

// IgnoreNotFound returns nil for an object that does not exist.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Children serves one run of a handler for one job.
type Children struct {
	Client *engine.Client
	Job    *api.TrainJob
	// New says that the job's children are expected to be missing, so a miss in a cache is not confirmed.
	// Otherwise a miss is news: it is confirmed, and so is the TrainJob before the child is made again.
	New bool

	confirmed bool
}

// Ref names an object beside the job.
func (c *Children) Ref(kind schema.GroupVersionKind, name string) engine.Ref {
	return engine.Ref{Kind: kind, Namespace: c.Job.Namespace, Name: name}
}

func (c *Children) readOptions(opts []engine.ReadOption) []engine.ReadOption {
	if len(opts) == 0 && c.New {
		return []engine.ReadOption{engine.TrustMiss()}
	}
	return opts
}

// Peek returns a child's metadata, or nil if there is none. It writes nothing.
func (c *Children) Peek(ctx context.Context, ref engine.Ref, opts ...engine.ReadOption) (*metav1.ObjectMeta, error) {
	meta, err := c.Client.GetMetadata(ctx, ref, c.readOptions(opts)...)
	if err != nil {
		return nil, IgnoreNotFound(err)
	}
	if err := c.owns(ref, meta); err != nil {
		return nil, err
	}
	return meta, nil
}

// Find is Peek, and gives the child its label back.
func (c *Children) Find(ctx context.Context, ref engine.Ref, opts ...engine.ReadOption) (*metav1.ObjectMeta, error) {
	meta, err := c.Peek(ctx, ref, opts...)
	if meta == nil {
		return nil, err
	}
	return meta, c.Label(ctx, ref, meta)
}

// Read decodes a child, and returns its JSON too, or nil if there is none. It writes nothing.
func (c *Children) Read(ctx context.Context, ref engine.Ref, into metav1.Object, opts ...engine.ReadOption) ([]byte, error) {
	var raw json.RawMessage
	if err := c.Client.Get(ctx, ref, &raw, c.readOptions(opts)...); err != nil {
		return nil, IgnoreNotFound(err)
	}
	if err := api.Decode(raw, into); err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref, err)
	}
	if err := c.owns(ref, into); err != nil {
		return nil, err
	}
	return raw, nil
}

func (c *Children) owns(ref engine.Ref, child metav1.Object) error {
	if !metav1.IsControlledBy(child, c.Job) {
		return fmt.Errorf("%s %w", ref, ErrNameTaken)
	}
	return nil
}

// Patch is a merge patch that applies only to the object that was read.
type Patch struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Data     map[string]string `json:"data,omitempty"`
	Spec     any               `json:"spec,omitempty"`
}

// Patch changes a child.
func (c *Children) Patch(ctx context.Context, ref engine.Ref, uid types.UID, patch Patch) error {
	patch.Metadata.UID = uid
	if err := c.Client.Patch(ctx, ref, types.MergePatchType, patch, engine.WriteOptions{}); err != nil {
		return fmt.Errorf("updating %s: %w", ref, err)
	}
	return nil
}

// Label puts a child where the watches see it, unless it is there.
func (c *Children) Label(ctx context.Context, ref engine.Ref, child *metav1.ObjectMeta) error {
	if child.Labels[api.NameLabel] == c.Job.Name {
		return nil
	}
	return c.Patch(ctx, ref, child.UID, Patch{Metadata: metav1.ObjectMeta{Labels: map[string]string{api.NameLabel: c.Job.Name}}})
}

// Confirm returns ErrStale unless the server has the job as it was read, unfinished and not being deleted.
func (c *Children) Confirm(ctx context.Context) error {
	if c.confirmed {
		return nil
	}
	live, err := readJob(ctx, c.Client, c.Ref(api.TrainJobKind, c.Job.Name), engine.Live())
	if err != nil {
		return err
	}
	if live == nil || live.UID != c.Job.UID || live.Generation != c.Job.Generation || live.Status.Outcome() != nil {
		return ErrStale
	}
	c.confirmed = true
	return nil
}

// Create makes a child and returns its metadata. If it turns out to exist, it is labelled and otherwise
// left as it is, the result is nil, and the label's event brings the handlers back.
func (c *Children) Create(ctx context.Context, ref engine.Ref, child any) (*metav1.ObjectMeta, error) {
	if !c.New {
		if err := c.Confirm(ctx); err != nil {
			return nil, err
		}
	}
	body, err := api.Encode(child)
	if err != nil {
		return nil, err
	}
	var reply struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
	}
	opts := engine.WriteOptions{FieldManager: api.FieldManager, Quiet: true, Into: &reply}
	if ref.Kind.Group == corev1.GroupName {
		err = c.Client.Create(ctx, body, opts)
	} else {
		// A later apply can remove only the fields that an apply has set.
		opts.CreateOnly = true
		err = c.Client.Apply(ctx, body, opts)
	}
	switch {
	case err == nil:
		return &reply.Metadata, nil
	case !apierrors.IsAlreadyExists(err):
		return nil, fmt.Errorf("creating %s: %w", ref, err)
	}
	found, findErr := c.Find(ctx, ref, engine.Live())
	if found == nil && findErr == nil {
		return nil, fmt.Errorf("creating %s: %w", ref, err)
	}
	return nil, findErr
}

// Apply changes a child that Create made by applying. It cannot make one.
func (c *Children) Apply(ctx context.Context, ref engine.Ref, uid types.UID, child metav1.Object, opts engine.WriteOptions) error {
	child.SetUID(uid)
	body, err := api.Encode(child)
	if err == nil {
		opts.FieldManager = api.FieldManager
		err = c.Client.Apply(ctx, body, opts)
	}
	if err != nil {
		return fmt.Errorf("updating %s: %w", ref, err)
	}
	return nil
}

// HasData reports whether a ConfigMap has the wanted entries. It may have others.
func HasData(have, want *corev1.ConfigMap) bool {
	merged := map[string]string{}
	maps.Copy(merged, have.Data)
	maps.Copy(merged, want.Data)
	return maps.Equal(merged, have.Data)
}
