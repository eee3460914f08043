package crcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/watchwright/watchwright/crcache/internal/objects"
	packed "github.com/watchwright/watchwright/crcache/internal/pinned/cache"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/rawjson"
	"github.com/watchwright/watchwright/crcache/internal/pinned/cache/store"
	"github.com/watchwright/watchwright/crcache/internal/pinned/kinds"
)

const nameField, namespaceField = "metadata.name", "metadata.namespace"

// source is the API server as the manager's options show it. It applies their namespace, selectors and transform to
// every request, so an object that they exclude is missing from live reads just as it is from the cache.
type source struct {
	informer *informer
	config   cache.Config
	within   packed.Selection
	// transforming is shared by a partition's views and live reads, because client-go calls a transform for one object
	// at a time.
	transforming sync.Mutex
}

func newSource(i *informer, namespace string, config cache.Config) *source {
	s := &source{informer: i, config: config, within: packed.Selection{Namespace: namespace}}
	if config.LabelSelector != nil {
		s.within.Labels = config.LabelSelector.String()
	}
	if config.FieldSelector != nil {
		s.within.Fields = config.FieldSelector.String()
		// The operator may have permissions in that namespace alone.
		if only, ok := config.FieldSelector.RequiresExactMatch(namespaceField); ok && namespace == "" {
			s.within.Namespace = i.resource.Scope(only)
		}
	}
	return s
}

func newRESTClient(s *settings, kind schema.GroupVersionKind) (rest.Interface, error) {
	config := rest.CopyConfig(s.connection)
	config.GroupVersion, config.APIPath = new(kind.GroupVersion()), "/apis"
	if kind.Group == "" {
		config.APIPath = "/api"
	}
	config.NegotiatedSerializer = bodySerializer{scheme.Codecs.WithoutConversion()}
	return rest.RESTClientForConfigAndClient(config, s.HTTPClient)
}

// request starts a GET. metadataAs is the kind to ask for in place of whole objects.
func (s *source) request(namespace string, metadataOnly bool, metadataAs string) *rest.Request {
	var as string
	if metadataOnly {
		as = ";as=" + metadataAs + ";g=meta.k8s.io;v=v1"
	}
	accept := runtime.ContentTypeJSON + as
	if i := s.informer; i.knowsProtobuf() && i.cache.settings.contentType != runtime.ContentTypeJSON {
		accept = runtime.ContentTypeProtobuf + as + "," + accept
	}
	if metadataOnly {
		accept += "," + runtime.ContentTypeJSON // An aggregated API may serve only whole objects.
	}
	return s.informer.client.Get().NamespaceIfScoped(namespace, namespace != "").Resource(s.informer.resource.Plural).SetHeader("Accept", accept)
}

// collection starts a list or a watch.
func (s *source) collection(selection packed.Selection, opts metav1.ListOptions, metadataAs string) *rest.Request {
	opts.LabelSelector = packed.And(s.within.Labels, selection.Labels)
	opts.FieldSelector = packed.And(s.within.Fields, selection.Fields)
	namespace := cmp.Or(s.within.Namespace, selection.Namespace)
	if selection.Namespace != "" && selection.Namespace != namespace {
		opts.FieldSelector = packed.And(opts.FieldSelector, nothingIn(namespace))
	}
	return s.request(namespace, selection.MetadataOnly, metadataAs).
		SpecificallyVersionedParams(&opts, scheme.ParameterCodec, schema.GroupVersion{Version: "v1"})
}

// nothingIn returns a field selector that matches no object of a namespace.
func nothingIn(namespace string) string {
	return fields.OneTermNotEqualSelector(namespaceField, namespace).String()
}

func (s *source) Watch(ctx context.Context, selection packed.Selection, opts metav1.ListOptions) (watch.Interface, error) {
	// A streamed list ends with a bookmark.
	opts.Watch, opts.AllowWatchBookmarks = true, *s.config.EnableWatchBookmarks || opts.SendInitialEvents != nil
	return s.collection(selection, opts, "PartialObjectMetadata").Watch(ctx)
}

func (s *source) List(ctx context.Context, selection packed.Selection, opts metav1.ListOptions, visit func(runtime.Object) error) (metav1.ListInterface, error) {
	reply, err := s.collection(selection, opts, "PartialObjectMetadataList").Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	page, err := readPage(reply, func(body []byte) error {
		obj, err := readObject(body)
		if err != nil {
			return err
		}
		return visit(obj)
	})
	if err != nil {
		return nil, fmt.Errorf("reading a list of %s: %w", s.informer.resource, err)
	}
	return &page, nil
}

func (s *source) Get(ctx context.Context, selection packed.Selection, name string) (runtime.Object, error) {
	found, err := s.get(ctx, selection.Namespace, name, selection.MetadataOnly)
	if found == nil {
		return nil, err
	}
	return found, err
}

func (s *source) get(ctx context.Context, namespace, name string, metadataOnly bool) (*wireObject, error) {
	if s.informer.resource.Namespaced && namespace == "" || len(rest.IsValidPathSegmentName(name))+len(rest.IsValidPathSegmentName(namespace)) > 0 {
		return nil, nil
	}
	// Only the server can apply a field selector, and only to a list.
	if s.within.Fields != "" {
		return s.listOne(ctx, namespace, name, metadataOnly)
	}
	reply, err := s.request(namespace, metadataOnly, "PartialObjectMetadata").Name(name).Do(ctx).Get()
	switch {
	case kinds.ObjectNotFound(err):
		return nil, nil
	case apierrors.IsForbidden(err): // controller-runtime's cache needs only the verbs list and watch.
		return s.listOne(ctx, namespace, name, metadataOnly)
	case err != nil:
		return nil, err
	}
	found, ok := reply.(*wireObject)
	switch {
	case !ok:
		return nil, apierrors.FromObject(reply)
	case s.within.Labels != "" && !s.config.LabelSelector.Matches(labels.Set(found.Labels)):
		return nil, nil
	}
	return found, nil
}

// listOne reads an object with a list on its name. It returns nil if there is none.
func (s *source) listOne(ctx context.Context, namespace, name string, metadataOnly bool) (found *wireObject, err error) {
	selection := packed.Selection{Namespace: namespace, Fields: fields.OneTermEqualSelector(nameField, name).String(), MetadataOnly: metadataOnly}
	_, err = s.List(ctx, selection, metav1.ListOptions{}, func(obj runtime.Object) error {
		found = obj.(*wireObject)
		return nil
	})
	return found, err
}

// Encoder leaves out a version of an object that the transform refuses, as client-go does.
func (s *source) Encoder(opts store.Options) store.Encoder {
	return func(item runtime.Object) (rawjson.Header, []byte, error) {
		sent := item.(*wireObject)
		edited := s.config.Transform != nil || opts.DropManagedFields && sent.ManagedFields != nil
		// JSON is slow to decode into a Go type, so that is done once here, and not for each read.
		if !edited && (s.informer.form != typedForm || !isJSON(sent.Body)) {
			return rawjson.HeaderOf(sent), sent.Body, nil
		}
		obj, err := s.informer.decode(sent)
		if err != nil {
			return rawjson.HeaderOf(sent), sent.Body, nil // The object exists, so each read of it must get this error, and not NotFound.
		}
		if !edited {
			if body, ok := objects.Encode(obj); ok {
				return rawjson.HeaderOf(sent), body, nil
			}
			return rawjson.HeaderOf(sent), sent.Body, nil
		}
		if opts.DropManagedFields {
			obj.SetManagedFields(nil)
		}
		header, body, err := s.transform(sent, obj)
		if err != nil {
			s.informer.log.Error(err, "Leaving out a version of an object that could not be transformed", "object", klog.KObj(sent))
			return header, nil, store.ErrLeftOut
		}
		return header, body, nil
	}
}

// transform takes what was sent, and the same decoded.
func (s *source) transform(sent *wireObject, obj client.Object) (header rawjson.Header, body []byte, err error) {
	if s.config.Transform != nil {
		s.transforming.Lock()
		defer s.transforming.Unlock()
		result, err := s.config.Transform(obj)
		if err != nil {
			return header, nil, err
		}
		if reflect.TypeOf(result) != reflect.TypeOf(obj) || reflect.ValueOf(result).IsNil() {
			return header, nil, fmt.Errorf("the transform was given a %T, and returned nil or another type: %T", obj, result)
		}
		obj = result.(client.Object)
	}
	// The informer must go on knowing which version of which object this is, whatever the transform removed.
	header = rawjson.HeaderOf(obj)
	header.Namespace, header.Name, header.UID, header.ResourceVersion = sent.Namespace, sent.Name, string(sent.UID), sent.ResourceVersion
	body, err = encode(obj, sent.Body)
	return header, body, err
}

// reportWatchError calls the manager's watch error handler. The Reflector that it is given only describes the informer.
func (i *informer) reportWatchError(ctx context.Context, err error) {
	handle := i.cache.settings.DefaultWatchErrorHandler
	if handle == nil {
		handle = toolscache.DefaultWatchErrorHandler
	}
	if errors.Is(err, kinds.ErrNotServed) {
		err = apierrors.NewNotFound(i.resource.GVR().GroupResource(), "") // That is what a stock informer's list gets.
	}
	options := toolscache.ReflectorOptions{Name: i.Name(), TypeDescription: i.kind.String()}
	handle(klog.NewContext(ctx, i.log), toolscache.NewReflectorWithOptions(&toolscache.ListWatch{}, nil, nil, options), err)
}
