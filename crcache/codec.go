package crcache

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/watchwright/watchwright/internal/validjson"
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
// A body is the server's own encoding of an object: JSON, or a protobuf message without its envelope. Metadata is the
// first field of every such message, so a body that has only metadata decodes into the kind's own type too.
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
	AppendBody(dst []byte) []byte
	GetObjectMeta() metav1.Object
}

// isJSON tells the encodings apart. A protobuf message starts with the tag of its metadata, which is not "{".
func isJSON(body []byte) bool { return len(body) > 0 && body[0] == '{' }

// buffers are for unpacking. Both decoders copy what they keep.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// decodeInto fills an empty object, and sets its kind. A JSON body is valid: it has passed readObject, or was marshalled
// here.
func (c codec) decodeInto(body encoded, obj runtime.Object) (err error) {
	buffer := buffers.Get().(*[]byte)
	defer func() {
		clear(*buffer) // The pool may outlive a Secret.
		buffers.Put(buffer)
	}()
	*buffer = body.AppendBody((*buffer)[:0])

	if u, ok := obj.(runtime.Unstructured); ok {
		var content map[string]any
		err = validjson.Unmarshal(*buffer, &content)
		u.SetUnstructuredContent(content)
	} else if message, ok := obj.(protoMessage); ok && !isJSON(*buffer) {
		err = message.Unmarshal(*buffer)
	} else {
		err = validjson.Unmarshal(*buffer, obj)
	}
	if err != nil {
		return fmt.Errorf("decoding %s %s: %w", c.kind.GroupKind(), klog.KObj(body.GetObjectMeta()), err)
	}
	obj.GetObjectKind().SetGroupVersionKind(c.kind)
	return nil
}

// decode returns an object as client-go's informers hold it: a typed one has no kind.
func (c codec) decode(body encoded) (client.Object, error) {
	obj := reflect.New(c.goType).Interface().(client.Object)
	if err := c.decodeInto(body, obj); err != nil {
		return nil, err
	}
	if c.form == typedForm {
		obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	return obj, nil
}

// encodeLike encodes an object in the same way as another body.
func encodeLike(like []byte, obj client.Object) ([]byte, error) {
	if message, ok := obj.(protoMessage); ok && !isJSON(like) {
		return message.Marshal()
	}
	return json.Marshal(obj)
}
