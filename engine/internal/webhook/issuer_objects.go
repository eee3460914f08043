package webhook

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/restjson"
)

// namedObject is one of the few objects that an Issuer reads and writes.
type namedObject connection.Target

func (t Target) configuration() namedObject {
	kind, plural := "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
	if t.Mutating {
		kind, plural = "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
	}
	version := schema.GroupVersion{Group: "admissionregistration.k8s.io", Version: "v1"}
	return namedObject{Resource: kinds.Resource{Kind: version.WithKind(kind), Plural: plural}, Name: t.Configuration}
}

// get leaves into alone if the object does not exist.
func (o namedObject) get(ctx context.Context, client *connection.Connection, into any) error {
	u, err := client.Clients.Dynamic.Resource(o.Resource.GVR()).Namespace(o.Namespace).Get(ctx, o.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return cache.Found{Reply: u}.Decode(into)
}

// write sends a patch, or a create if patchType is empty. Standbys write too.
func (o namedObject) write(ctx context.Context, client *connection.Connection, patchType types.PatchType, body any) error {
	return client.WriteJSON(connection.WithoutLeadership(ctx), connection.Request{Target: connection.Target(o), PatchType: patchType}, body)
}

// watch notifies changed whenever the object may have changed, until stop is called. It selects by name, so it needs
// RBAC permissions on no other object.
func (o namedObject) watch(client *connection.Connection, changed async.Signal, log *slog.Logger) (stop func()) {
	scope := cache.Scope{Kind: o.Resource.Kind, Fields: fields.OneTermEqualSelector("metadata.name", o.Name).String(), MetadataOnly: true}
	if o.Namespace != "" {
		scope.Namespaces = []string{o.Namespace}
	}
	informer, release := client.Acquire(scope)
	statusChanged := async.NewSignal()
	unsubscribe := informer.Subscribe(&cache.Listener{StatusChanged: statusChanged, OnEvent: func(cache.Event) { changed.Notify() }})
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for {
			if status := informer.Status(); status.Failing() {
				log.Warn("cannot watch", "resource", o.Resource.Plural, "name", o.Name, "error", status.Reason)
			}
			if !statusChanged.Wait(ctx) {
				return
			}
			changed.Notify() // The object may have been deleted before the first list.
		}
	}()
	return func() { cancel(); unsubscribe(); release() }
}

// version makes a patch fail with a conflict if the object has changed since it was read.
type version struct {
	ResourceVersion string `json:"resourceVersion"`
}

// secret is the part of a Secret that is read, and a merge patch for it.
type secret struct {
	Metadata version  `json:"metadata"`
	Data     certData `json:"data"`
}

// write fails with Conflict or AlreadyExists if another replica was first.
func (s secret) write(ctx context.Context, client *connection.Connection, o namedObject) error {
	if s.Metadata.ResourceVersion != "" {
		return o.write(ctx, client, types.MergePatchType, s)
	}
	return o.write(ctx, client, "", &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name},
		Data:       s.Data,
	})
}

// configuration is the part of a webhook configuration that is read.
type configuration struct {
	Metadata version `json:"metadata"`
	Webhooks []entry `json:"webhooks"`
}

type entry struct {
	Name         string `json:"name"`
	ClientConfig struct {
		CABundle []byte `json:"caBundle"`
	} `json:"clientConfig"`
}

// repair returns a JSON patch that gives the named webhooks this bundle, or nil if they have it, and
// the names that c does not list.
func (c configuration) repair(webhooks []string, bundle []byte) (patch []restjson.PatchOp, missing []string) {
	for _, name := range webhooks {
		i := slices.IndexFunc(c.Webhooks, func(e entry) bool { return e.Name == name })
		if i < 0 {
			missing = append(missing, name)
		} else if !bytes.Equal(c.Webhooks[i].ClientConfig.CABundle, bundle) {
			patch = append(patch, restjson.PatchOp{Op: "add", Path: fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), Value: bundle})
		}
	}
	if patch != nil {
		patch = append(patch, restjson.PatchOp{Op: "replace", Path: "/metadata/resourceVersion", Value: c.Metadata.ResourceVersion})
	}
	return patch, missing
}
