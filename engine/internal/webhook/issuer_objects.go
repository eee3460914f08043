package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/restjson"
)

const fieldManager = "watchwright"

// namedObject is one of the few objects that an Issuer reads and writes. Standbys write them too, so these writes do
// not go through the connection's Write.
type namedObject struct {
	kind                    schema.GroupVersionKind
	plural, namespace, name string
}

func (t Target) configuration() namedObject {
	kind, plural := "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
	if t.Mutating {
		kind, plural = "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
	}
	version := schema.GroupVersion{Group: "admissionregistration.k8s.io", Version: "v1"}
	return namedObject{kind: version.WithKind(kind), plural: plural, name: t.Configuration}
}

func (o namedObject) in(client *connection.Connection) dynamic.ResourceInterface {
	return client.Clients.Dynamic.Resource(o.kind.GroupVersion().WithResource(o.plural)).Namespace(o.namespace)
}

// get leaves into alone if the object does not exist.
func (o namedObject) get(ctx context.Context, client *connection.Connection, into any) error {
	u, err := o.in(client).Get(ctx, o.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return cache.Found{Reply: u}.Decode(into)
}

func (o namedObject) patch(ctx context.Context, client *connection.Connection, kind types.PatchType, patch any) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = o.in(client).Patch(ctx, o.name, kind, body, metav1.PatchOptions{FieldManager: fieldManager})
	return err
}

// watch notifies changed whenever the object may have changed, until stop is called. It selects by name, so it needs
// RBAC permissions on no other object.
func (o namedObject) watch(client *connection.Connection, changed async.Signal, log *slog.Logger) (stop func()) {
	scope := cache.Scope{Kind: o.kind, Fields: fields.OneTermEqualSelector("metadata.name", o.name).String(), MetadataOnly: true}
	if o.namespace != "" {
		scope.Namespaces = []string{o.namespace}
	}
	informer, release := client.Acquire(scope)
	statusChanged, stopped := async.NewSignal(), make(chan struct{})
	unsubscribe := informer.Subscribe(&cache.Listener{StatusChanged: statusChanged, OnEvent: func(cache.Event) { changed.Notify() }})
	go func() {
		for {
			if status := informer.Status(); status.Failing() {
				log.Warn("cannot watch", "resource", o.plural, "name", o.name, "error", status.Reason)
			}
			select {
			case <-stopped:
				return
			case <-statusChanged:
				changed.Notify() // The object may have been deleted before the first list.
			}
		}
	}()
	return func() { close(stopped); unsubscribe(); release() }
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
		return o.patch(ctx, client, types.MergePatchType, s)
	}
	data, err := json.Marshal(&corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: o.name},
		Data:       s.Data,
	})
	if err != nil {
		return err
	}
	body, err := client.Body(data)
	if err == nil {
		_, err = o.in(client).Create(ctx, body, metav1.CreateOptions{FieldManager: fieldManager})
	}
	return err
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
