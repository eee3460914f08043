package rawjson

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// NewDynamic returns a dynamic client whose replies and watch events are raw objects.
// To apply, call Patch: the Apply method encodes its argument's map by itself.
func NewDynamic(cfg *rest.Config, httpClient *http.Client) (dynamic.Interface, error) {
	cfg = dynamic.ConfigFor(cfg)
	cfg.GroupVersion = nil
	cfg.ContentType, cfg.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	info, ok := runtime.SerializerInfoForMediaType(cfg.NegotiatedSerializer.SupportedMediaTypes(), runtime.ContentTypeJSON)
	if !ok {
		return nil, errors.New("the dynamic client has no JSON serializer")
	}
	info.Serializer = serializer{info.Serializer}
	info.PrettySerializer = nil
	info.StreamSerializer = &runtime.StreamSerializerInfo{
		EncodesAsText: true,
		Serializer:    eventSerializer{info.StreamSerializer.Serializer},
		Framer:        framer{info.StreamSerializer.Framer},
	}
	cfg.NegotiatedSerializer = negotiator{cfg.NegotiatedSerializer, info}
	client, err := rest.UnversionedRESTClientForConfigAndClient(cfg, httpClient)
	if err != nil {
		return nil, err
	}
	return dynamic.New(client), nil
}

// negotiator is the dynamic client's own, with one media type.
type negotiator struct {
	runtime.NegotiatedSerializer
	info runtime.SerializerInfo
}

func (n negotiator) SupportedMediaTypes() []runtime.SerializerInfo {
	return []runtime.SerializerInfo{n.info}
}

// serializer reads and writes raw objects, and leaves other request bodies to the stock serializer.
type serializer struct{ runtime.Serializer }

func (s serializer) Encode(obj runtime.Object, w io.Writer) error {
	if data, ok := payload(obj); ok {
		_, err := io.WriteString(w, data)
		return err
	}
	return s.Serializer.Encode(obj, w)
}

func (serializer) Decode(data []byte, _ *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	obj, err := decode(data, into)
	if err != nil {
		return nil, nil, fmt.Errorf("decoding the server's reply: %w", err)
	}
	kind := obj.GetObjectKind().GroupVersionKind()
	return obj, &kind, nil
}

func decode(data []byte, into runtime.Object) (obj runtime.Object, err error) {
	if doc, ok := readFrame(data); ok {
		return decodeDocument(&doc, into)
	}
	var item func(*document) error
	if list, ok := into.(*unstructured.UnstructuredList); ok {
		list.Items = nil
		item = func(doc *document) error {
			list.Items = append(list.Items, unstructured.Unstructured{Object: doc.rawObject()})
			return nil
		}
	}
	err = parse(data, item, func(doc *document) (err error) {
		obj, err = decodeDocument(doc, into)
		return err
	})
	return obj, err
}

func decodeDocument(doc *document, into runtime.Object) (runtime.Object, error) {
	apiVersion, kind := doc.text(partAPIVersion), doc.text(partKind)
	if kind == "" {
		return nil, errors.New("it has no kind")
	}
	if kind == "Status" && (apiVersion == "v1" || apiVersion == "") {
		status := &metav1.Status{}
		if utiljson.Unmarshal(doc[partWhole], status) != nil {
			return nil, errors.New("a Status has a field of the wrong type")
		}
		if into == nil || status.Status != metav1.StatusSuccess {
			return status, nil
		}
	}
	switch out := into.(type) {
	case *unstructured.UnstructuredList:
		if utiljson.Unmarshal(doc[partWhole], &out.Object) != nil {
			return nil, errors.New("the list holds a number out of range")
		}
		nameItems(out.Items, apiVersion, strings.TrimSuffix(kind, "List"))
		return out, nil
	case *unstructured.Unstructured:
		out.Object = doc.rawObject()
		return out, nil
	default:
		return &unstructured.Unstructured{Object: doc.rawObject()}, nil
	}
}

// nameItems gives the items of a built-in kind's list the apiVersion and kind that the server leaves out.
func nameItems(items []unstructured.Unstructured, apiVersion, kind string) {
	opening := fmt.Sprintf(`{"kind":%s,"apiVersion":%s`, quote(kind), quote(apiVersion))
	for i := range items {
		item := &items[i]
		if item.GetKind() != "" || item.GetAPIVersion() != "" {
			continue
		}
		data, _ := payload(item)
		comma := ","
		if data == "{}" {
			comma = ""
		}
		item.Object[payloadKey] = opening + comma + data[1:]
		item.SetAPIVersion(apiVersion)
		item.SetKind(kind)
	}
}
