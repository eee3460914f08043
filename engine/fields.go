package engine

import "k8s.io/apimachinery/pkg/runtime/schema"

// FieldReader is a handler whose config names fields of objects, as expressions do. The plan command checks those
// fields against the cluster's schemas, and against what the handler's watches keep.
type FieldReader interface {
	FieldReads() []FieldRead
}

// FieldRead is one field that a handler's config names.
type FieldRead struct {
	// Setting is the place in the config, as [Setup.ConfigError] takes it.
	Setting []string
	// Kind is the object's. The zero value stands for the object that is being reconciled.
	Kind schema.GroupVersionKind
	// Path leads from the object to the field. The step "[*]" is any item of a list, or any key of a map.
	Path []string
}
