package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/validjson"
)

// defaultName is the field manager, and the reporter of events, unless a handler names its own.
const defaultName = connection.DefaultFieldManager

// WriteOptions changes a write. The zero value works.
type WriteOptions struct {
	// FieldManager defaults to "watchwright".
	FieldManager string
	// Subresource is, for example, "status".
	Subresource string
	// ParentKind is the kind that the subresource belongs to, for a Create or an Apply whose body is of another kind:
	// Pod for an Eviction, for example. The body's name and namespace are the parent's.
	ParentKind schema.GroupVersionKind
	// CreateOnly makes Apply fail with AlreadyExists in place of changing an object.
	CreateOnly bool
	// Quiet keeps this write's event from queueing the key that is being reconciled. Other keys and handlers are still
	// queued. A no-op write returns the current resourceVersion, so Quiet could drop another writer's event. If the
	// write may be a no-op, put the resourceVersion that you read in it.
	Quiet bool
	// Urgent sends the write however often it has been undone. Other writes are then refused, except once every 30 seconds.
	Urgent bool
	// DryRun has the server check the write, and store nothing.
	DryRun bool
	// Into receives the server's reply, as in [Client.Get].
	Into any
}

// Create creates an object, and fails with AlreadyExists if its name is taken. Like the body of any write, obj is a
// value that encodes as JSON, or JSON in a []byte or json.RawMessage. It needs apiVersion and kind, unless its type is
// in the registry's Scheme.
func (c *Client) Create(ctx context.Context, obj any, opts WriteOptions) error {
	data, ref, err := c.encodeObject(obj, opts)
	if err != nil {
		return err
	}
	return c.write(ctx, ref, "", data, opts)
}

// CreateOrGet creates an object with a write that cannot overwrite: [Client.Create], or [Client.Apply] if
// opts.CreateOnly is set. If the name is taken, it returns the metadata that the server has under that name, for the
// caller to check whose object that is. Otherwise existing is nil.
func (c *Client) CreateOrGet(ctx context.Context, obj any, opts WriteOptions) (existing *metav1.ObjectMeta, err error) {
	create := c.Create
	if opts.CreateOnly {
		create = c.Apply
	}
	if err = create(ctx, obj, opts); !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	_, ref, encodeErr := c.encodeObject(obj, opts)
	if encodeErr != nil {
		return nil, encodeErr
	}
	existing, readErr := c.GetMetadata(ctx, ref, Live())
	if apierrors.IsNotFound(readErr) {
		return nil, err // It has been deleted since, so a retry can create it.
	}
	return existing, readErr
}

// Apply is a forced server-side apply. If obj has metadata.uid, it can neither create an object nor change one with
// the same name and a different UID.
func (c *Client) Apply(ctx context.Context, obj any, opts WriteOptions) error {
	data, ref, err := c.encodeObject(obj, opts)
	if err != nil {
		return err
	}
	if opts.CreateOnly {
		data = withCreateOnlyPrecondition(data)
	}
	err = c.Patch(ctx, ref, types.ApplyYAMLPatchType, data, opts)
	if opts.CreateOnly && apierrors.IsConflict(err) {
		if resource, lookup := c.conn.Kinds.Resolve(ctx, ref.Kind); lookup == nil && isVersionConflict(err, resource, ref.Name) {
			return apierrors.NewAlreadyExists(resource.GVR().GroupResource(), ref.Name)
		}
	}
	return err
}

// isVersionConflict reports whether the server refused a write because this object has another resourceVersion. A
// conflict can also come from a ResourceQuota, from an admission webhook, or from a UID that no object has.
func isVersionConflict(err error, resource kinds.Resource, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Details == nil {
		return false
	}
	details := status.ErrStatus.Details
	return details.Kind == resource.Plural && details.Name == name && strings.Contains(status.ErrStatus.Message, "the object has been modified")
}

// withCreateOnlyPrecondition sets a resourceVersion that no object has. The server ignores it when it creates, and
// otherwise answers with a conflict.
func withCreateOnlyPrecondition(object []byte) []byte {
	return withMember(object, "metadata", func(metadata []byte) []byte {
		return withMember(metadata, "resourceVersion", func([]byte) []byte { return []byte(`"1"`) })
	})
}

// withMember returns a copy of a JSON object in which one member is what change makes of it.
func withMember(object []byte, name string, change func(value []byte) []byte) []byte {
	var old []byte
	out := append(make([]byte, 0, len(object)+32), '{')
	for key, value := range validjson.Members(object) {
		if string(validjson.Unquote(key)) == name {
			old = value
		} else {
			out = append(append(append(append(out, key...), ':'), value...), ',')
		}
	}
	return fmt.Appendf(out, "%q:%s}", name, change(old))
}

// Patch changes an object. Put metadata.uid in a merge patch to keep it off an object with the same name and a
// different UID. The server answers a mismatch with Invalid.
func (c *Client) Patch(ctx context.Context, ref Ref, patchType types.PatchType, patch any, opts WriteOptions) error {
	data, err := encode(patch)
	if err != nil {
		return fmt.Errorf("encoding a patch of %s: %w", ref, err)
	}
	if patchType == "" {
		return fmt.Errorf("patching %s: a patch type is required", ref)
	}
	return c.write(ctx, ref, patchType, data, opts)
}

// DeleteOptions changes a delete. The zero value works.
type DeleteOptions struct {
	// ResourceVersion is a further precondition.
	ResourceVersion string
}

// Delete deletes the object with this UID, and fails with Conflict if the name now belongs to another object.
// Dependents are deleted in the background, whatever the kind's default.
func (c *Client) Delete(ctx context.Context, ref Ref, uid types.UID, opts DeleteOptions) error {
	target, err := c.target(ctx, ref)
	if err != nil {
		return err
	}
	if uid == "" && !c.conn.Fake() { // The fakes give objects no UID.
		return fmt.Errorf("deleting %s: a UID is required", ref)
	}
	if err = c.checkUndone(ctx, connection.Request{Target: target}, uid); err == nil {
		err = c.conn.Delete(ctx, target, uid, opts.ResourceVersion)
	}
	if err == nil {
		c.queue.Load().Undone.Deleted(target.Key(), uid)
	}
	return err
}

// target resolves a reference for a write.
func (c *Client) target(ctx context.Context, ref Ref) (connection.Target, error) {
	if err := c.checkRunning(); err != nil {
		return connection.Target{}, err
	}
	resource, err := c.conn.Kinds.Resolve(ctx, ref.Kind)
	if err == nil && resource.Namespaced && ref.Namespace == "" {
		err = fmt.Errorf("writing %s: a namespace is required", ref)
	}
	return connection.Target{Resource: resource, Namespace: resource.Scope(ref.Namespace), Name: ref.Name}, err
}

// write sends a patch, or a create if patchType is empty. The caches learn of the reply before the queue does, so
// that a reconcile which the write causes cannot read an older state.
func (c *Client) write(ctx context.Context, ref Ref, patchType types.PatchType, body []byte, opts WriteOptions) error {
	target, err := c.target(ctx, ref)
	if err != nil {
		return err
	}
	request := connection.Request{
		Target: target, Subresource: opts.Subresource, PatchType: patchType, Body: body,
		FieldManager: cmp.Or(opts.FieldManager, defaultName), DryRun: opts.DryRun,
	}
	var name, version string
	if !opts.DryRun && !opts.Urgent {
		if err := c.checkUndone(ctx, request, ""); err != nil {
			return err
		}
	}
	if !opts.DryRun {
		// An instance that replaces this one knows nothing of the write, so it must get the event.
		quiet := opts.Quiet
		done := c.queue.Load().Writing(ctx, target.Key(), func() bool { return quiet && !c.retired.Load() })
		defer func() { done(name, version) }()
	}
	reply, err := c.conn.Write(ctx, request)
	if err != nil {
		return err
	}
	if _, name, _, version = rawjson.Identity(reply); !opts.DryRun {
		c.queue.Load().Undone.Wrote(target.Key(), body, func() []byte {
			data, _ := rawjson.JSON(reply) // Without it, the next write is not taken for a repeat.
			return data
		})
	}
	if opts.Into == nil {
		return nil
	}
	data, err := rawjson.JSON(reply)
	if err != nil {
		return fmt.Errorf("reading the reply for %s: %w", ref, err)
	}
	return decodeError(ref, validjson.Unmarshal(data, opts.Into))
}

func encode(body any) ([]byte, error) {
	switch raw := body.(type) {
	case []byte:
		return raw, nil
	case json.RawMessage:
		return raw, nil
	case *unstructured.Unstructured:
		return json.Marshal(raw.Object) // The output of its own MarshalJSON would be parsed again.
	}
	return json.Marshal(body)
}

func (c *Client) encodeObject(obj any, opts WriteOptions) ([]byte, Ref, error) {
	var head struct {
		metav1.TypeMeta
		Metadata struct {
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
		} `json:"metadata"`
	}
	obj, err := c.withKind(obj)
	if err != nil {
		return nil, Ref{}, err
	}
	data, err := encode(obj)
	switch obj.(type) {
	case []byte, json.RawMessage: // Anything else has just been marshalled.
		if !jsontext.Value(data).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
			err = errors.New("it is not valid JSON")
		}
	}
	if err == nil {
		err = validjson.Unmarshal(data, &head)
	}
	if err != nil {
		return nil, Ref{}, fmt.Errorf("encoding an object: %w", err)
	}
	return data, Ref{Kind: cmp.Or(opts.ParentKind, head.GroupVersionKind()), Namespace: head.Metadata.Namespace, Name: head.Metadata.Name}, nil
}
