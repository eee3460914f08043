package connection

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/object"
)

// Writer is the one path for the writes of handlers and of backfill. It refuses a write unless the process leads,
// tells the caches of the result so that later reads see it, and keeps Secret data out of errors.
type Writer struct {
	Clients *Clients
	Leader  interface {
		// Check returns the present term of leadership, or why the process may not write.
		Check() (term context.Context, err error)
	}
	Caches interface {
		RecordWrite(schema.GroupVersionKind, object.Observation)
	}
}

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
	Subresource  string
	PatchType    types.PatchType
	Body         []byte
	FieldManager string
	DryRun       bool
	// MetadataOnly asks for a patch's reply to hold only metadata.
	MetadataOnly bool
}

// Write sends a create or a patch, and returns the server's reply.
func (w Writer) Write(ctx context.Context, r Request) (reply runtime.Object, err error) {
	err = w.asLeader(ctx, r.Target, func(ctx context.Context) (err error) {
		reply, err = w.send(ctx, r)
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
	written := object.Observation{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, Version: meta.ResourceVersion,
		Deleted: finalized, Finalized: finalized,
	}
	if reply.GetObjectKind().GroupVersionKind() == r.Resource.Kind {
		written.Labels, written.Object = labels.Set(meta.Labels), reply
	} else if r.Subresource == "" { // A Scale, for example, does not have its object's labels.
		written.Labels = labels.Set(meta.Labels)
	}
	w.Caches.RecordWrite(r.Resource.Kind, written)
	return reply, nil
}

func (w Writer) send(ctx context.Context, r Request) (runtime.Object, error) {
	options := metav1.PatchOptions{FieldManager: r.FieldManager}
	if r.DryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	var subresources []string
	if r.Subresource != "" {
		subresources = []string{r.Subresource}
	}
	client := w.Clients.Dynamic.Resource(r.Resource.GVR()).Namespace(r.Namespace)
	switch {
	case r.PatchType == "":
		body, err := w.Clients.Body(r.Body)
		if err != nil {
			return nil, fmt.Errorf("encoding %s: %w", r.Key(), err)
		}
		return client.Create(ctx, body, metav1.CreateOptions{FieldManager: options.FieldManager, DryRun: options.DryRun}, subresources...)
	case r.MetadataOnly:
		return w.Clients.Metadata.Resource(r.Resource.GVR()).Namespace(r.Namespace).Patch(ctx, r.Name, r.PatchType, r.Body, options)
	case r.PatchType == types.ApplyYAMLPatchType:
		// An apply refuses unknown fields anyway. Validation would parse the body a second time, as YAML, only to
		// warn about repeated keys.
		options.Force, options.FieldValidation = new(true), metav1.FieldValidationIgnore
	}
	return client.Patch(ctx, r.Name, r.PatchType, r.Body, options, subresources...)
}

// Delete deletes the object with this UID, and this resourceVersion if one is given. Its dependents are deleted in
// the background.
func (w Writer) Delete(ctx context.Context, t Target, uid types.UID, version string) error {
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}, PropagationPolicy: new(metav1.DeletePropagationBackground)}
	if version != "" {
		options.Preconditions.ResourceVersion = &version
	}
	err := w.asLeader(ctx, t, func(ctx context.Context) error {
		return w.Clients.Dynamic.Resource(t.Resource.GVR()).Namespace(t.Namespace).Delete(ctx, t.Name, options)
	})
	if err == nil {
		w.Caches.RecordWrite(t.Resource.Kind, object.Observation{Namespace: t.Namespace, Name: t.Name, UID: uid, Deleted: true})
	}
	return err
}

// asLeader makes one request, which is cancelled when the present term of leadership ends.
func (w Writer) asLeader(ctx context.Context, t Target, request func(context.Context) error) error {
	term, err := w.Leader.Check()
	if err != nil {
		return fmt.Errorf("writing %s: %w", t.Key(), err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	return redactSecret(t.Resource.Kind, w.Clients.Kinds.ClassifyNotFound(t.Resource.Kind, request(ctx)))
}
