package reconcile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
)

var (
	// errNameTaken means that an object with a child's name has another owner.
	errNameTaken = errors.New("exists and does not belong to this TrainJob")
	// errStale means that the API server has a newer TrainJob. Its watch event will start another reconcile.
	errStale = errors.New("the TrainJob has changed")
)

// readCachedJob returns the TrainJob of a key, or nil if it is gone, being deleted or managed by another controller.
func readCachedJob(ctx context.Context, client *engine.Client, key engine.Key) (*api.TrainJob, error) {
	// A job that the watch does not select is ignored. If that changes, the watch sends an event.
	return readJob(ctx, client, jobRef(key), engine.TrustMiss())
}

func jobRef(key engine.Key) engine.Ref {
	return engine.Ref{Kind: api.TrainJobKind, Namespace: key.Namespace, Name: key.Name}
}

func readJob(ctx context.Context, client *engine.Client, ref engine.Ref, opt engine.ReadOption) (*api.TrainJob, error) {
	var raw json.RawMessage
	if err := client.Get(ctx, ref, &raw, opt); err != nil {
		return nil, engine.IgnoreNotFound(err)
	}
	var job api.TrainJob
	if err := api.Decode(raw, &job); err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref, err)
	}
	if !job.ManagedHere() || job.DeletionTimestamp != nil {
		return nil, nil
	}
	return &job, nil
}

// childClient reads and writes the children of one TrainJob during one reconcile.
type childClient struct {
	client *engine.Client
	job    *api.TrainJob
	// expectMissing is set for a new job, and makes a cache miss count as NotFound. Otherwise a miss is checked with
	// a live read, and so is the TrainJob before the child is created again.
	expectMissing bool
	// confirmed records that confirmJob has succeeded.
	confirmed bool
	snapshots *snapshotCache
	// snapshot is filled in when first needed.
	snapshot *runtimeSnapshot
}

// ref names an object in the job's namespace.
func (c *childClient) ref(kind schema.GroupVersionKind, name string) engine.Ref {
	return engine.Ref{Kind: kind, Namespace: c.job.Namespace, Name: name}
}

func (c *childClient) jobSetRef() engine.Ref { return c.ref(api.JobSetKind, c.job.Name) }

func (c *childClient) readOptions(opts []engine.ReadOption) []engine.ReadOption {
	if len(opts) == 0 && c.expectMissing {
		return []engine.ReadOption{engine.TrustMiss()}
	}
	return opts
}

// metadata returns a child's metadata, or nil if there is none. It writes nothing.
func (c *childClient) metadata(ctx context.Context, ref engine.Ref, opts ...engine.ReadOption) (*metav1.ObjectMeta, error) {
	meta, err := c.client.GetMetadata(ctx, ref, c.readOptions(opts)...)
	if err != nil {
		return nil, engine.IgnoreNotFound(err)
	}
	if err := c.owns(ref, meta); err != nil {
		return nil, err
	}
	return meta, nil
}

// findAndLabel returns a child's metadata, or nil if there is none, and restores its label.
func (c *childClient) findAndLabel(ctx context.Context, ref engine.Ref, opts ...engine.ReadOption) (*metav1.ObjectMeta, error) {
	meta, err := c.metadata(ctx, ref, opts...)
	if meta == nil {
		return nil, err
	}
	return meta, c.label(ctx, ref, meta)
}

// read decodes a child and also returns its JSON, or nil if there is none. It writes nothing.
func (c *childClient) read(ctx context.Context, ref engine.Ref, into metav1.Object, opts ...engine.ReadOption) ([]byte, error) {
	var raw json.RawMessage
	if err := c.client.Get(ctx, ref, &raw, c.readOptions(opts)...); err != nil {
		return nil, engine.IgnoreNotFound(err)
	}
	if err := api.Decode(raw, into); err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref, err)
	}
	if err := c.owns(ref, into); err != nil {
		return nil, err
	}
	return raw, nil
}

func (c *childClient) owns(ref engine.Ref, child metav1.Object) error {
	if !metav1.IsControlledBy(child, c.job) {
		return fmt.Errorf("%s %w", ref, errNameTaken)
	}
	return nil
}

// mergePatch is the body of a merge patch of a child.
type mergePatch struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Data     map[string]string `json:"data,omitempty"`
	Spec     any               `json:"spec,omitempty"`
}

// patch changes a child, with its UID as a precondition.
func (c *childClient) patch(ctx context.Context, ref engine.Ref, uid types.UID, patch mergePatch) error {
	patch.Metadata.UID = uid
	if err := c.client.Patch(ctx, ref, types.MergePatchType, patch, engine.WriteOptions{}); err != nil {
		return fmt.Errorf("updating %s: %w", ref, err)
	}
	return nil
}

// label adds the label that the watches select, if the child lacks it.
func (c *childClient) label(ctx context.Context, ref engine.Ref, child *metav1.ObjectMeta) error {
	if child.Labels[api.NameLabel] == c.job.Name {
		return nil
	}
	return c.patch(ctx, ref, child.UID, mergePatch{Metadata: metav1.ObjectMeta{Labels: map[string]string{api.NameLabel: c.job.Name}}})
}

// confirmJob returns errStale unless a live read shows the same generation of the job, unfinished and not being deleted.
func (c *childClient) confirmJob(ctx context.Context) error {
	if c.confirmed {
		return nil
	}
	live, err := readJob(ctx, c.client, c.ref(api.TrainJobKind, c.job.Name), engine.Live())
	if err != nil {
		return err
	}
	if live == nil || live.UID != c.job.UID || live.Generation != c.job.Generation || live.Status.Outcome() != nil {
		return errStale
	}
	c.confirmed = true
	return nil
}

// create creates a child and returns its metadata. If the child already exists, create only restores its label and
// returns nil. The label's watch event then starts another reconcile.
func (c *childClient) create(ctx context.Context, ref engine.Ref, child any) (*metav1.ObjectMeta, error) {
	if !c.expectMissing {
		if err := c.confirmJob(ctx); err != nil {
			return nil, err
		}
	}
	body, err := api.Encode(child)
	if err != nil {
		return nil, err
	}
	var reply metav1.PartialObjectMetadata
	existing, err := c.client.CreateOrGet(ctx, body, engine.WriteOptions{
		FieldManager: api.FieldManager, Quiet: true, Into: &reply,
		CreateOnly: ref.Kind.Group != corev1.GroupName, // A later apply can remove only the fields that an apply has set.
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("creating %s: %w", ref, err)
	case existing == nil:
		return &reply.ObjectMeta, nil
	}
	if err := c.owns(ref, existing); err != nil {
		return nil, err
	}
	return nil, c.label(ctx, ref, existing)
}

// apply updates a child with server-side apply. The UID keeps it from creating one.
func (c *childClient) apply(ctx context.Context, ref engine.Ref, uid types.UID, child metav1.Object, opts engine.WriteOptions) error {
	child.SetUID(uid)
	body, err := api.Encode(child)
	if err == nil {
		opts.FieldManager = api.FieldManager
		err = c.client.Apply(ctx, body, opts)
	}
	if err != nil {
		return fmt.Errorf("updating %s: %w", ref, err)
	}
	return nil
}

// ensureSecret creates a Secret if it is missing. It never reads or replaces one, because running pods hold its keys.
func (c *childClient) ensureSecret(ctx context.Context, name string, generate func(*api.TrainJob) (*corev1.Secret, error)) error {
	ref := c.ref(api.SecretKind, name)
	if found, err := c.findAndLabel(ctx, ref); found != nil || err != nil {
		return err
	}
	return c.createSecret(ctx, ref, generate)
}

func (c *childClient) createSecret(ctx context.Context, ref engine.Ref, generate func(*api.TrainJob) (*corev1.Secret, error)) error {
	secret, err := generate(c.job)
	if err == nil {
		_, err = c.create(ctx, ref, secret)
	}
	return err
}

// hasData reports whether a ConfigMap has the wanted entries. It may have others.
func hasData(have, want *corev1.ConfigMap) bool {
	return maps.Equal(labels.Merge(have.Data, want.Data), have.Data)
}
