package connection

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/redact"
	"github.com/watchwright/watchwright/internal/yamltext"
)

// DefaultFieldManager is that of a write that names none.
const DefaultFieldManager = "watchwright"

// Target is the object to write. Its namespace must be empty for a cluster-scoped kind.
type Target struct {
	Resource        kinds.Resource
	Namespace, Name string
}

// Key returns the target's key.
func (t Target) Key() object.Key { return object.NewKey(t.Resource.Kind, t.Namespace, t.Name) }

// Request is a patch, or a create if it has no PatchType. An apply is always forced.
type Request struct {
	Target
	Subresource string
	PatchType   types.PatchType
	Body        []byte
	// FieldManager defaults to [DefaultFieldManager].
	FieldManager string
	DryRun       bool
	// MetadataOnly asks for a patch's reply to hold only metadata.
	MetadataOnly bool
}

// Write sends a create or a patch, and returns the server's reply. Like Delete, it refuses unless the process leads, tells
// the caches of the result so that later reads see it, and keeps Secret data out of errors and warnings.
func (c *Connection) Write(ctx context.Context, r Request) (reply runtime.Object, err error) {
	err = c.asLeader(ctx, r.Target, func(ctx context.Context) (err error) {
		reply, err = c.send(ctx, r)
		return err
	})
	if err != nil || r.DryRun {
		return reply, err
	}
	meta, err := rawjson.Meta(reply)
	if err != nil {
		return nil, fmt.Errorf("reading the reply for %s: %w", r.Key(), err)
	}
	if meta.ResourceVersion == "" && r.Subresource != "" {
		return reply, nil // The reply is not a stored object: a token, or the Status after an eviction.
	}
	// The write that removes the last finalizer deletes the object, but its reply shows the version before, with
	// the finalizer. So any write to an object that waits only for finalizers may have deleted it.
	finalized := meta.DeletionTimestamp != nil && ptr.Deref(meta.DeletionGracePeriodSeconds, 0) == 0
	written := cache.Observation{Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, Version: meta.ResourceVersion, Deleted: finalized}
	if reply.GetObjectKind().GroupVersionKind() == r.Resource.Kind {
		written.Labels, written.Object = labels.Set(meta.Labels), reply
	} else if r.Subresource == "" { // A Scale, for example, does not have its object's labels.
		written.Labels = labels.Set(meta.Labels)
	}
	c.recordWrite(r.Resource.Kind, written)
	return reply, nil
}

// WriteJSON is Write for a body that has yet to be encoded, and a caller that needs no reply.
func (c *Connection) WriteJSON(ctx context.Context, r Request, body any) (err error) {
	if r.Body, err = json.Marshal(body); err == nil {
		_, err = c.Write(ctx, r)
	}
	return err
}

func (c *Connection) send(ctx context.Context, r Request) (runtime.Object, error) {
	options := metav1.PatchOptions{FieldManager: cmp.Or(r.FieldManager, DefaultFieldManager)}
	if r.DryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	var subresources []string
	if r.Subresource != "" {
		subresources = []string{r.Subresource}
	}
	client := c.Clients.Dynamic.Resource(r.Resource.GVR()).Namespace(r.Namespace)
	switch {
	case r.PatchType == "":
		body, err := c.body(r.Body)
		if err != nil {
			return nil, fmt.Errorf("encoding %s: %w", r.Key(), err)
		}
		return client.Create(ctx, body, metav1.CreateOptions{FieldManager: options.FieldManager, DryRun: options.DryRun}, subresources...)
	case r.MetadataOnly:
		return c.Clients.Metadata.Resource(r.Resource.GVR()).Namespace(r.Namespace).Patch(ctx, r.Name, r.PatchType, r.Body, options)
	case r.PatchType == types.ApplyYAMLPatchType:
		// An apply refuses unknown fields anyway. Validation would parse the body a second time, as YAML, only to
		// warn about repeated keys.
		options.Force, options.FieldValidation = new(true), metav1.FieldValidationIgnore
		r.Body = yamltext.FromJSON(r.Body)
	}
	return client.Patch(ctx, r.Name, r.PatchType, r.Body, options, subresources...)
}

// Delete deletes the object with this UID, and this resourceVersion if one is given. Its dependents are deleted in
// the background.
func (c *Connection) Delete(ctx context.Context, t Target, uid types.UID, version string) error {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}, PropagationPolicy: new(metav1.DeletePropagationBackground)}
	if version != "" {
		options.Preconditions.ResourceVersion = &version
	}
	err := c.asLeader(ctx, t, func(ctx context.Context) error {
		return c.Clients.Dynamic.Resource(t.Resource.GVR()).Namespace(t.Namespace).Delete(ctx, t.Name, options)
	})
	if err == nil {
		c.recordWrite(t.Resource.Kind, cache.Observation{Namespace: t.Namespace, Name: t.Name, UID: uid, Deleted: true})
	}
	return err
}

// recordWrite tells the caches of related identities only how far they must catch up, and not what the object holds.
func (c *Connection) recordWrite(kind schema.GroupVersionKind, written cache.Observation) {
	c.RecordWrite(kind, written)
	written.Object = nil
	for _, other := range c.related() {
		other.RecordWrite(kind, written)
	}
}

type anyReplica struct{}

// WithoutLeadership returns a context whose writes are sent whether or not the process leads.
func WithoutLeadership(ctx context.Context) context.Context {
	return context.WithValue(ctx, anyReplica{}, true)
}

// asLeader makes one request, which is cancelled when the present term of leadership ends.
func (c *Connection) asLeader(ctx context.Context, t Target, request func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if c.Leader != nil && ctx.Value(anyReplica{}) == nil {
		term, err := c.Leader.Check()
		if err != nil {
			return fmt.Errorf("writing %s: %w", t.Key(), err)
		}
		defer context.AfterFunc(term, cancel)()
	}
	if t.Resource.Kind.GroupKind() == (schema.GroupKind{Kind: "Secret"}) {
		return redact.Rejection("the Secret", c.Kinds.ClassifyNotFound(t.Resource.Kind, request(redact.Sensitive(ctx))))
	}
	return c.Kinds.ClassifyNotFound(t.Resource.Kind, request(ctx))
}
