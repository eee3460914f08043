// Package rawjson moves objects between the API server and the engine as JSON, without building maps.
//
// The client of [NewDynamic] returns raw objects: Unstructured objects whose map holds the kind, the
// identity and the JSON itself, and nothing more. Read them with [JSON], [Meta] and [Identity], which
// take ordinary objects too. Changing a raw object's map does not change its JSON.
//
// Nothing that leaves this package holds metadata.managedFields or kubectl's last-applied annotation,
// and no error quotes an object.
package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"unsafe"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/validjson"
)

const (
	// payloadKey holds a raw object's JSON, as a string so that DeepCopy works.
	payloadKey  = "\x00json"
	lastApplied = "kubectl.kubernetes.io/last-applied-configuration"
)

// JSON returns a fresh copy of the object's JSON.
func JSON(obj runtime.Object) ([]byte, error) {
	if data, ok := payload(obj); ok {
		return []byte(data), nil
	}
	return encode(obj)
}

// encode returns JSON that must not be changed.
func encode(obj runtime.Object) ([]byte, error) {
	if data, ok := payload(obj); ok {
		return unsafe.Slice(unsafe.StringData(data), len(data)), nil
	}
	var value any = obj
	switch o := obj.(type) {
	case *metav1.PartialObjectMetadata:
		value = &metav1.PartialObjectMetadata{TypeMeta: o.TypeMeta, ObjectMeta: trimmedMeta(o.ObjectMeta)}
	case *unstructured.Unstructured:
		value = o.Object
	}
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("a %T holds a value that JSON cannot express", obj)
	}
	if _, ok := obj.(*metav1.PartialObjectMetadata); ok {
		return data, nil
	}
	var trimmed []byte
	err = parse(data, nil, func(doc *document) error {
		trimmed = bytes.Clone(doc[partWhole])
		return nil
	})
	return trimmed, err
}

// Meta returns a copy of the object's metadata.
func Meta(obj runtime.Object) (*metav1.ObjectMeta, error) {
	if typed, ok := obj.(metav1.ObjectMetaAccessor); ok {
		if m, ok := typed.GetObjectMeta().(*metav1.ObjectMeta); ok {
			return new(trimmedMeta(*m)).DeepCopy(), nil
		}
	}
	data, err := encode(obj)
	if err != nil {
		return nil, err
	}
	return DecodeMeta(data)
}

// DecodeMeta decodes the metadata of what [JSON] returned.
func DecodeMeta(data []byte) (*metav1.ObjectMeta, error) {
	value := firstMember(data, "metadata")
	out := &metav1.ObjectMeta{}
	if value != nil && validjson.Unmarshal(value, out) != nil {
		return nil, errors.New("metadata has a field of the wrong type")
	}
	return out, nil
}

// Identity reads what names one version of an object, and decodes nothing.
func Identity(obj runtime.Object) (namespace, name string, uid types.UID, resourceVersion string) {
	m, err := meta.Accessor(obj)
	if err != nil {
		return "", "", "", ""
	}
	return m.GetNamespace(), m.GetName(), m.GetUID(), m.GetResourceVersion()
}

// Object wraps JSON as a body for the Create method of a client from [NewDynamic].
// Any other client, a fake for example, needs an ordinary object.
func Object(data []byte) (*unstructured.Unstructured, error) {
	obj := &unstructured.Unstructured{}
	err := parse(data, nil, func(doc *document) error {
		obj.Object = doc.rawObject()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return obj, nil
}

func payload(obj runtime.Object) (string, bool) {
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return "", false
	}
	data, ok := u.Object[payloadKey].(string)
	return data, ok
}

// trimmedMeta returns a shallow copy without the dropped fields.
func trimmedMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	m.ManagedFields = nil
	if _, ok := m.Annotations[lastApplied]; ok {
		m.Annotations = maps.Clone(m.Annotations)
		delete(m.Annotations, lastApplied)
		if len(m.Annotations) == 0 {
			m.Annotations = nil
		}
	}
	return m
}
