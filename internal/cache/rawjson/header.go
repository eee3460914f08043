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
func ReadHeader(data []byte) (h Header) {
	for name, value := range validjson.Members(firstMember(data, "metadata")) {
		switch string(unquote(name)) {
		case "namespace":
			h.Namespace = string(unquote(value))
		case "name":
			h.Name = string(unquote(value))
		case "uid":
			h.UID = string(unquote(value))
		case "resourceVersion":
			h.ResourceVersion = string(unquote(value))
		case "creationTimestamp":
			if created, err := time.Parse(time.RFC3339, string(unquote(value))); err == nil {
				h.Created = created.Unix()
			}
		case "deletionTimestamp":
			h.Deleting = len(unquote(value)) > 0
		case "labels":
			h.Labels = make([]string, 0, 12)
			for name, value := range validjson.Members(value) {
				h.Labels = append(h.Labels, string(unquote(name)), string(unquote(value)))
			}
		case "ownerReferences":
			h.Controller = readController(value)
		}
	}
	return h
}

func readController(references []byte) *Reference {
	for reference := range validjson.Elements(references) {
		var ref Reference
		var controller bool
		for name, value := range validjson.Members(reference) {
			switch string(unquote(name)) {
			case "apiVersion":
				ref.APIVersion = string(unquote(value))
			case "kind":
				ref.Kind = string(unquote(value))
			case "name":
				ref.Name = string(unquote(value))
			case "uid":
				ref.UID = string(unquote(value))
			case "controller":
				controller = string(value) == "true"
			}
		}
		if controller {
			return new(ref)
		}
	}
	return nil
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
