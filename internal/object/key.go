// Package object holds the small types that the engine's other packages use to talk about objects.
package object

import "k8s.io/apimachinery/pkg/runtime/schema"

// Key names an object in any of its versions.
type Key struct {
	Group, Kind, Namespace, Name string
}

// NewKey returns the key of an object of a kind.
func NewKey(kind schema.GroupVersionKind, namespace, name string) Key {
	return Key{Group: kind.Group, Kind: kind.Kind, Namespace: namespace, Name: name}
}

// GroupKind returns the key's kind.
func (k Key) GroupKind() schema.GroupKind { return schema.GroupKind{Group: k.Group, Kind: k.Kind} }

// String returns "Kind.group namespace/name", and nothing for the zero key.
func (k Key) String() string {
	switch {
	case k == Key{}:
		return ""
	case k.Namespace == "":
		return k.GroupKind().String() + " " + k.Name
	}
	return k.GroupKind().String() + " " + k.Namespace + "/" + k.Name
}
