package rawjson

import (
	"errors"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Header is the part of an object's metadata that routing and selectors need.
// A field of the wrong type counts as absent: the server has checked them all.
type Header struct {
	Namespace, Name, UID, ResourceVersion string
	// Created is in Unix seconds, or 0.
	Created  int64
	Deleting bool
	// Labels holds keys and values in turn.
	Labels []string
	// Controller is the owner reference marked as the controller, or nil.
	Controller *Reference
}

// Reference is an owner reference.
type Reference struct{ APIVersion, Kind, Name, UID string }

// ReadHeader reads the header of what [JSON] returned. It does not look beyond the metadata.
func ReadHeader(data []byte) (Header, error) {
	value, err := firstMember(data, "metadata")
	if err != nil || !isObject(value) {
		return Header{}, err
	}
	metadata, err := members(make([]member, 0, 12), value)
	if err != nil {
		return Header{}, err
	}
	h := Header{
		Namespace:       text(metadata, "namespace"),
		Name:            text(metadata, "name"),
		UID:             text(metadata, "uid"),
		ResourceVersion: text(metadata, "resourceVersion"),
		Deleting:        text(metadata, "deletionTimestamp") != "",
	}
	if created, err := time.Parse(time.RFC3339, text(metadata, "creationTimestamp")); err == nil {
		h.Created = created.Unix()
	}
	if h.Labels, err = readLabels(find(metadata, "labels")); err != nil {
		return Header{}, err
	}
	h.Controller, err = readController(find(metadata, "ownerReferences"))
	return h, err
}

// HeaderOf returns the header of a decoded object.
func HeaderOf(m metav1.Object) Header {
	h := Header{
		Namespace: m.GetNamespace(), Name: m.GetName(), UID: string(m.GetUID()), ResourceVersion: m.GetResourceVersion(),
		Deleting: m.GetDeletionTimestamp() != nil,
	}
	if created := m.GetCreationTimestamp(); !created.IsZero() {
		h.Created = created.Unix()
	}
	labels := m.GetLabels()
	h.Labels = make([]string, 0, 2*len(labels))
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		h.Labels = append(h.Labels, key, labels[key])
	}
	if ref := metav1.GetControllerOfNoCopy(m); ref != nil {
		h.Controller = &Reference{ref.APIVersion, ref.Kind, ref.Name, string(ref.UID)}
	}
	return h
}

var errFound = errors.New("found")

func firstMember(object []byte, name string) (value []byte, err error) {
	err = scan(object, '{', func(s *scanner) error {
		return each(&s.Decoder, func() (err error) {
			var m member
			if m.name, err = s.ReadValue(); err != nil {
				return err
			}
			if m.value, err = s.ReadValue(); err != nil || !m.is(name) {
				return err
			}
			value = m.value
			return errFound
		})
	})
	if errors.Is(err, errFound) {
		return value, nil
	}
	return nil, err
}

func readLabels(value []byte) ([]string, error) {
	if !isObject(value) {
		return nil, nil
	}
	all, err := members(make([]member, 0, 12), value)
	pairs := make([]string, 0, 2*len(all))
	for _, m := range all {
		pairs = append(pairs, string(unquote(m.name)), string(unquote(m.value)))
	}
	return pairs, err
}

func readController(references []byte) (controller *Reference, err error) {
	if !isArray(references) {
		return nil, nil
	}
	err = elements(references, func(value []byte) error {
		if controller != nil || !isObject(value) {
			return nil
		}
		ref, err := members(make([]member, 0, 6), value)
		if string(find(ref, "controller")) == "true" {
			controller = &Reference{text(ref, "apiVersion"), text(ref, "kind"), text(ref, "name"), text(ref, "uid")}
		}
		return err
	})
	return controller, err
}
