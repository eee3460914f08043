package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	toolscache "k8s.io/client-go/tools/cache"
)

const fieldManager = "watchwright"

// namedObject is one of the few objects that an Issuer reads and writes.
type namedObject struct {
	resource        schema.GroupVersionResource
	namespace, name string
}

func (t Target) configuration() namedObject {
	resource := "validatingwebhookconfigurations"
	if t.Mutating {
		resource = "mutatingwebhookconfigurations"
	}
	return namedObject{resource: admissionregistrationv1.SchemeGroupVersion.WithResource(resource), name: t.Configuration}
}

func (o namedObject) in(client dynamic.Interface) dynamic.ResourceInterface {
	return client.Resource(o.resource).Namespace(o.namespace)
}

// get leaves into alone if the object does not exist.
func (o namedObject) get(ctx context.Context, client dynamic.Interface, into any) error {
	u, err := o.in(client).Get(ctx, o.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, into)
}

func (o namedObject) patch(ctx context.Context, client dynamic.Interface, kind types.PatchType, patch any) error {
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = o.in(client).Patch(ctx, o.name, kind, body, metav1.PatchOptions{FieldManager: fieldManager})
	return err
}

// watch calls changed whenever the object may have changed, until ctx ends. It selects by name, so it
// sees nothing else and needs rights on nothing else.
func (o namedObject) watch(ctx context.Context, client dynamic.Interface, changed func(), failed func(error)) {
	byName := fields.OneTermEqualSelector("metadata.name", o.name).String()
	source := toolscache.ToListWatcherWithWatchListSemantics(&toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			opts.FieldSelector = byName
			return o.in(client).List(ctx, opts)
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			opts.FieldSelector = byName
			return o.in(client).Watch(ctx, opts)
		},
	}, client)
	reflector := toolscache.NewReflectorWithOptions(source, &unstructured.Unstructured{}, bell(changed),
		toolscache.ReflectorOptions{Name: o.resource.Resource + "/" + o.name})
	for delay := firstRetry; ; delay = min(2*delay, lastRetry) {
		if err := reflector.ListAndWatchWithContext(ctx); err == nil {
			delay = firstRetry
		} else if ctx.Err() == nil {
			failed(err)
		}
		if !sleep(ctx, delay, nil) {
			return
		}
	}
}

// bell is a reflector's store that keeps nothing.
type bell func()

func (b bell) Add(any) error               { b(); return nil }
func (b bell) Update(any) error            { b(); return nil }
func (b bell) Delete(any) error            { b(); return nil }
func (b bell) Replace([]any, string) error { b(); return nil }
func (b bell) Resync() error               { return nil }

// version makes a patch fail with a conflict if the object has changed since it was read.
type version struct {
	ResourceVersion string `json:"resourceVersion"`
}

// secret is the part of a Secret that is read, and a merge patch for it.
type secret struct {
	Metadata version  `json:"metadata"`
	Data     material `json:"data"`
}

// write fails with Conflict or AlreadyExists if another replica was first.
func (s secret) write(ctx context.Context, client dynamic.Interface, o namedObject) error {
	if s.Metadata.ResourceVersion != "" {
		return o.patch(ctx, client, types.MergePatchType, s)
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: o.name},
		Data:       s.Data,
	})
	if err != nil {
		return err
	}
	_, err = o.in(client).Create(ctx, &unstructured.Unstructured{Object: content}, metav1.CreateOptions{FieldManager: fieldManager})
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
func (c configuration) repair(webhooks []string, bundle []byte) (patch []operation, missing []string) {
	for _, name := range webhooks {
		i := slices.IndexFunc(c.Webhooks, func(e entry) bool { return e.Name == name })
		if i < 0 {
			missing = append(missing, name)
		} else if !bytes.Equal(c.Webhooks[i].ClientConfig.CABundle, bundle) {
			patch = append(patch, operation{"add", fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), bundle})
		}
	}
	if patch != nil {
		patch = append(patch, operation{"replace", "/metadata/resourceVersion", c.Metadata.ResourceVersion})
	}
	return patch, missing
}

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}
