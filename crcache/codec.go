package crcache

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/watchwright/watchwright/crcache/internal/objects"
	"github.com/watchwright/watchwright/crcache/internal/pinned/validjson"
)

// form is the Go representation in which an operator asks for a kind.
type form int

const (
	typedForm form = iota
	unstructuredForm
	metadataForm
)

func formOf(obj runtime.Object) form {
	switch obj.(type) {
	case runtime.Unstructured:
		return unstructuredForm
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return metadataForm
	}
	return typedForm
}

// protoMessage is what the types of built-in kinds implement. So does any type that embeds ObjectMeta, but wrongly.
type protoMessage interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// codec turns the bodies of one informer into Go objects.
//
// A body is the server's own encoding of an object: JSON, or a protobuf message without its envelope. If the object has
// been through a transform, or is a Go type that came as JSON, it is in the exact encoding of package objects.
type codec struct {
	informerKey
	goType reflect.Type
}

func newCodec(key informerKey, scheme *runtime.Scheme) (codec, error) {
	var obj runtime.Object
	switch key.form {
	case unstructuredForm:
		obj = &unstructured.Unstructured{}
	case metadataForm:
		obj = &metav1.PartialObjectMetadata{}
	case typedForm:
		var err error
		if obj, err = scheme.New(key.kind); err != nil {
			return codec{}, err
		}
	}
	if _, ok := obj.(client.Object); !ok {
		return codec{}, fmt.Errorf("a %T has no object metadata, so it cannot be cached", obj)
	}
	return codec{key, reflect.TypeOf(obj).Elem()}, nil
}

// knowsProtobuf reports whether the Go type can be decoded from protobuf.
func (c codec) knowsProtobuf() bool {
	return c.form == metadataForm || strings.HasPrefix(c.goType.PkgPath(), "k8s.io/api/")
}

// encoded is an entry, or an object that the server has just sent.
type encoded interface {
	objects.Body
	GetObjectMeta() metav1.Object
}

// isJSON tells the encodings apart. A protobuf message starts with the tag of its metadata, which is not "{".
func isJSON(body []byte) bool { return len(body) > 0 && body[0] == '{' }

// decodeInto fills an empty object, and sets its kind.
func (c codec) decodeInto(body encoded, obj runtime.Object) error {
	_, err := c.read(body, obj)
	obj.GetObjectKind().SetGroupVersionKind(c.kind)
	return err
}

// read fills an empty object, and reports whether the body was in the exact encoding.
func (c codec) read(body encoded, obj runtime.Object) (exact bool, err error) {
	err = objects.Read(body, func(data []byte) error {
		exact = objects.IsExact(data)
		return unmarshal(data, obj)
	})
	if err != nil {
		return false, fmt.Errorf("decoding %s %s: %w", c.kind.GroupKind(), klog.KObj(body.GetObjectMeta()), err)
	}
	return exact, nil
}

// unmarshal keeps no part of data. JSON is valid: it has passed readObject, or was marshalled here.
func unmarshal(data []byte, obj runtime.Object) (err error) {
	if u, ok := obj.(runtime.Unstructured); ok {
		var plain unstructured.Unstructured
		if objects.IsExact(data) {
			err = objects.Decode(data, &plain)
		} else {
			err = validjson.Unmarshal(data, &plain.Object)
		}
		u.SetUnstructuredContent(plain.Object)
		return err
	}
	if objects.IsExact(data) {
		return objects.Decode(data, obj)
	}
	if message, ok := obj.(protoMessage); ok && !isJSON(data) {
		return message.Unmarshal(data)
	}
	return validjson.Unmarshal(data, obj)
}

// decode returns an object as client-go's informers hold it: a typed one has no kind, unless a transform has set it.
func (c codec) decode(body encoded) (client.Object, error) {
	obj := reflect.New(c.goType).Interface().(client.Object)
	switch exact, err := c.read(body, obj); {
	case err != nil:
		return nil, err
	case c.form != typedForm:
		obj.GetObjectKind().SetGroupVersionKind(c.kind)
	case !exact:
		obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	return obj, nil
}

// encode encodes an object exactly if it can, and otherwise in the same way as the body that the server sent.
func encode(obj client.Object, sent []byte) ([]byte, error) {
	if body, ok := objects.Encode(obj); ok {
		return body, nil
	}
	if message, ok := obj.(protoMessage); ok && !isJSON(sent) {
		return message.Marshal()
	}
	return json.Marshal(obj)
}
