package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	"github.com/watchwright/watchwright/engine/internal/apiclient"
	"github.com/watchwright/watchwright/engine/internal/cache"
	"github.com/watchwright/watchwright/engine/internal/object"
	"github.com/watchwright/watchwright/engine/internal/rawjson"
)

// defaultName is the field manager, and the reporter of events, unless a handler names its own.
const defaultName = "watchwright"

// WriteOptions changes a write. The zero value works.
type WriteOptions struct {
	// FieldManager defaults to "watchwright".
	FieldManager string
	// Subresource is for Patch and Apply: "status", for example.
	Subresource string
	// CreateOnly makes Apply fail with AlreadyExists in place of changing an object.
	CreateOnly bool
	// Quiet keeps the event of this write from queueing again the key that is being handled. Other keys
	// and handlers still hear of it. A write that changes nothing returns the version of someone else's
	// change, and would silence that: if that can happen, put the resourceVersion that was read in it.
	Quiet bool
	// DryRun has the server check the write, and store nothing.
	DryRun bool
	// Into receives the server's reply, as in [Client.Get].
	Into any
}

func (o WriteOptions) patchOptions() metav1.PatchOptions {
	options := metav1.PatchOptions{FieldManager: cmp.Or(o.FieldManager, defaultName)}
	if o.DryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	return options
}

func (o WriteOptions) subresources() []string {
	if o.Subresource == "" {
		return nil
	}
	return []string{o.Subresource}
}

// Create makes an object, and fails with AlreadyExists if its name is taken. Like the body of any write,
// obj is a value that encodes as JSON, or JSON in a []byte or json.RawMessage.
func (c *Client) Create(ctx context.Context, obj any, opts WriteOptions) error {
	data, ref, err := encodeObject(obj)
	if err != nil {
		return err
	}
	options := opts.patchOptions()
	return c.write(ctx, ref, opts, func(ctx context.Context, to dynamic.ResourceInterface) (*unstructured.Unstructured, error) {
		body, err := c.reader.Clients.Body(data)
		if err != nil {
			return nil, fmt.Errorf("encoding %s: %w", ref, err)
		}
		return to.Create(ctx, body, metav1.CreateOptions{FieldManager: options.FieldManager, DryRun: options.DryRun})
	})
}

// Apply is a forced server-side apply. With metadata.uid in it, it can neither create an object nor
// change one that has taken the name.
func (c *Client) Apply(ctx context.Context, obj any, opts WriteOptions) error {
	data, ref, err := encodeObject(obj)
	if err == nil && opts.CreateOnly {
		data, err = withFirstVersion(data)
	}
	if err != nil {
		return err
	}
	err = c.Patch(ctx, ref, types.ApplyYAMLPatchType, data, opts)
	if opts.CreateOnly && apierrors.IsConflict(err) {
		if resource, lookup := c.reader.Clients.Kinds.Resolve(ctx, ref.Kind); lookup == nil {
			return apierrors.NewAlreadyExists(resource.GVR().GroupResource(), ref.Name)
		}
	}
	return err
}

// withFirstVersion sets a resourceVersion that no object has. The server ignores it when it creates, and
// otherwise answers with a conflict.
func withFirstVersion(data []byte) ([]byte, error) {
	var obj, meta map[string]json.RawMessage
	err := json.Unmarshal(data, &obj)
	if err == nil {
		err = json.Unmarshal(obj["metadata"], &meta)
	}
	if err != nil || meta == nil {
		return nil, errors.New("an object to apply needs metadata")
	}
	meta["resourceVersion"] = json.RawMessage(`"1"`)
	if obj["metadata"], err = json.Marshal(meta); err != nil {
		return nil, err
	}
	return json.Marshal(obj)
}

// Patch changes an object. Put metadata.uid in a merge patch to keep it off a namesake; a mismatch is Invalid.
func (c *Client) Patch(ctx context.Context, ref Ref, patchType types.PatchType, patch any, opts WriteOptions) error {
	data, err := encode(patch)
	if err != nil {
		return fmt.Errorf("encoding a patch of %s: %w", ref, err)
	}
	options := opts.patchOptions()
	if patchType == types.ApplyYAMLPatchType {
		options.Force = new(true)
		// An apply refuses unknown fields regardless. Validation would parse the body again, as YAML,
		// only to warn of repeated keys.
		options.FieldValidation = metav1.FieldValidationIgnore
	}
	return c.write(ctx, ref, opts, func(ctx context.Context, to dynamic.ResourceInterface) (*unstructured.Unstructured, error) {
		return to.Patch(ctx, ref.Name, patchType, data, options, opts.subresources()...)
	})
}

// DeleteOptions changes a delete. The zero value works.
type DeleteOptions struct {
	// ResourceVersion is a further precondition.
	ResourceVersion string
}

// Delete deletes the object with this UID, and fails with a Conflict if another has its name. Its
// dependents go in the background, whatever the kind's default.
func (c *Client) Delete(ctx context.Context, ref Ref, uid types.UID, opts DeleteOptions) error {
	// The fakes give objects no UID.
	if uid == "" && c.engine != nil && c.engine.options.Clients == nil {
		return fmt.Errorf("deleting %s: a UID is required", ref)
	}
	options := metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: &uid},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	}
	if opts.ResourceVersion != "" {
		options.Preconditions.ResourceVersion = &opts.ResourceVersion
	}
	return c.send(ctx, ref, func(ctx context.Context, to dynamic.ResourceInterface, ref Ref) error {
		err := to.Delete(ctx, ref.Name, options)
		if err == nil {
			c.reader.Caches.Wrote(ref.Kind, cache.Write{Namespace: ref.Namespace, Name: ref.Name, UID: uid, Deleted: true})
		}
		return err
	})
}

// send makes one request that changes something, within the present term of leadership. The request is
// given ref as the server knows it.
func (c *Client) send(ctx context.Context, ref Ref, request func(context.Context, dynamic.ResourceInterface, Ref) error) error {
	if err := c.inService(); err != nil {
		return err
	}
	clients := c.reader.Clients
	resource, err := clients.Kinds.Resolve(ctx, ref.Kind)
	if err != nil {
		return err
	}
	ref.Kind = resource.Kind // A plural would slip past the caches, and past Redact.
	if ref.Namespace = resource.Scope(ref.Namespace); resource.Namespaced && ref.Namespace == "" {
		return fmt.Errorf("writing %s: a namespace is required", ref)
	}
	term, err := c.engine.writeTerm()
	if err != nil {
		return fmt.Errorf("writing %s: %w", ref, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	err = request(ctx, clients.Dynamic.Resource(resource.GVR()).Namespace(ref.Namespace), ref)
	return apiclient.Redact(ref.Kind, clients.Kinds.Sort(ref.Kind, err))
}

// write is send for a request that returns the object. The caches learn of the reply before the queue
// does, so that no run which the write causes can read an older state.
func (c *Client) write(ctx context.Context, ref Ref, opts WriteOptions,
	request func(context.Context, dynamic.ResourceInterface) (*unstructured.Unstructured, error),
) error {
	return c.send(ctx, ref, func(ctx context.Context, to dynamic.ResourceInterface, ref Ref) error {
		var version string
		if !opts.DryRun {
			done := c.queue.Load().Writing(ctx, object.Key(ref.Key()), opts.Quiet)
			defer func() { done(version) }()
		}
		reply, err := request(ctx, to)
		if err != nil {
			return err
		}
		if !opts.DryRun {
			meta, err := rawjson.Meta(reply)
			if err != nil {
				return fmt.Errorf("reading the reply for %s: %w", ref, err)
			}
			version = meta.ResourceVersion
			c.reader.Caches.Wrote(ref.Kind, written(meta))
		}
		if opts.Into == nil {
			return nil
		}
		data, err := rawjson.JSON(reply)
		if err != nil {
			return fmt.Errorf("reading the reply for %s: %w", ref, err)
		}
		return decode(ref, data, opts.Into)
	})
}

func written(meta *metav1.ObjectMeta) cache.Write {
	// The write that takes the last finalizer deletes the object, yet its reply shows the version before,
	// finalizer and all. So any write to an object that waits only for finalizers may have been that one.
	finalized := meta.DeletionTimestamp != nil && ptr.Deref(meta.DeletionGracePeriodSeconds, 0) == 0
	return cache.Write{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, Version: meta.ResourceVersion,
		Labels: labels.Set(meta.Labels), Deleted: finalized, Finalized: finalized,
	}
}

func encode(body any) ([]byte, error) {
	switch raw := body.(type) {
	case []byte:
		return raw, nil
	case json.RawMessage:
		return raw, nil
	}
	return json.Marshal(body)
}

func encodeObject(obj any) ([]byte, Ref, error) {
	var head struct {
		metav1.TypeMeta
		Metadata struct{ Namespace, Name string }
	}
	data, err := encode(obj)
	if err == nil {
		err = json.Unmarshal(data, &head)
	}
	if err != nil {
		return nil, Ref{}, fmt.Errorf("encoding an object: %w", err)
	}
	return data, Ref{Kind: head.GroupVersionKind(), Namespace: head.Metadata.Namespace, Name: head.Metadata.Name}, nil
}
