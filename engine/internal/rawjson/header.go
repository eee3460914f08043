package rawjson

import (
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/internal/validjson"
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
func ReadHeader(data []byte) Header {
	metadata := members(make([]member, 0, 12), firstMember(data, "metadata"))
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
	h.Labels = make([]string, 0, 16)
	for name, value := range validjson.Members(find(metadata, "labels")) {
		h.Labels = append(h.Labels, string(unquote(name)), string(unquote(value)))
	}
	for value := range validjson.Elements(find(metadata, "ownerReferences")) {
		if ref := members(make([]member, 0, 6), value); string(find(ref, "controller")) == "true" {
			h.Controller = &Reference{text(ref, "apiVersion"), text(ref, "kind"), text(ref, "name"), text(ref, "uid")}
			break
		}
	}
	return h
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
