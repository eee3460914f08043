// Package crd makes the CustomResourceDefinition of a kind from a short schema, checks that a change to one keeps what is stored,
// and applies a schema to an object as the API server would. It has its own types for the part of a CRD that it writes, because
// importing the API server's would make the program much larger.
package crd

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/suggest"
)

// Kind is that of a CRD itself.
var Kind = schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}

// The scopes of a kind.
const (
	Namespaced = "Namespaced"
	Cluster    = "Cluster"
)

// Definition is a CRD.
type Definition struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status,omitzero"`
}

// Spec is a CRD's spec.
type Spec struct {
	Group    string    `json:"group"`
	Scope    string    `json:"scope"`
	Names    Names     `json:"names"`
	Versions []Version `json:"versions"`
}

// Names leaves out those that the server derives from the kind.
type Names struct {
	Kind       string   `json:"kind"`
	Plural     string   `json:"plural"`
	ShortNames []string `json:"shortNames,omitempty"`
	Categories []string `json:"categories,omitempty"`
}

// Version is one version of a kind.
type Version struct {
	Name         string `json:"name"`
	Served       bool   `json:"served"`
	Storage      bool   `json:"storage"`
	Subresources struct {
		Status *struct{} `json:"status,omitempty"`
	} `json:"subresources"`
	Columns []Column `json:"additionalPrinterColumns,omitempty"`
	Schema  struct {
		Root *Schema `json:"openAPIV3Schema"`
	} `json:"schema"`
}

// Column is a printer column. A spec gives it in this form too, so it has the tags that the spec's parser and schema follow.
type Column struct {
	Name        string `json:"name"`
	Type        string `json:"type" description:"string, integer, number, boolean or date."`
	JSONPath    string `json:"jsonPath" description:"Such as .spec.replicas."`
	Description string `json:"description,omitempty"`
	Format      string `json:"format,omitempty"`
	Priority    int    `json:"priority,omitempty" spec:"count" description:"If set, the column is shown only with -o wide."`
}

// Status is a CRD's status.
type Status struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Schema is the OpenAPI schema of one value.
type Schema struct {
	Type        string          `json:"type,omitempty"`
	Format      string          `json:"format,omitempty"`
	Description string          `json:"description,omitempty"`
	Default     json.RawMessage `json:"default,omitempty"`
	Nullable    bool            `json:"nullable,omitempty"`

	Enum      []any    `json:"enum,omitempty"`
	Minimum   *float64 `json:"minimum,omitempty"`
	Maximum   *float64 `json:"maximum,omitempty"`
	Pattern   string   `json:"pattern,omitempty"`
	MinLength *int64   `json:"minLength,omitempty"`
	MaxLength *int64   `json:"maxLength,omitempty"`
	Rules     []Rule   `json:"x-kubernetes-validations,omitempty"`

	Items       *Schema  `json:"items,omitempty"`
	MinItems    *int64   `json:"minItems,omitempty"`
	MaxItems    *int64   `json:"maxItems,omitempty"`
	ListType    string   `json:"x-kubernetes-list-type,omitempty"`
	ListMapKeys []string `json:"x-kubernetes-list-map-keys,omitempty"`

	Properties map[string]*Schema `json:"properties,omitempty"`
	Required   []string           `json:"required,omitempty"`
	// Values is the schema of a map's values.
	Values *Schema `json:"additionalProperties,omitempty"`
	// Open keeps the fields that Properties lacks.
	Open bool `json:"x-kubernetes-preserve-unknown-fields,omitempty"`
}

// Rule is a CEL rule that the API server enforces.
type Rule struct {
	Rule    string `json:"rule"`
	Message string `json:"message,omitempty"`
}

// The types of a [Schema].
const (
	typeString  = "string"
	typeInteger = "integer"
	typeNumber  = "number"
	typeBoolean = "boolean"
	typeArray   = "array"
	typeObject  = "object"
)

// New returns a CRD with one version. Each object has the conditions and the observedGeneration of Kubernetes' conventions in its
// status, and kubectl shows its Ready condition and its age around the given columns.
func New(version schema.GroupVersion, scope string, names Names, root *Schema, columns []Column) *Definition {
	v := Version{Name: version.Version, Served: true, Storage: true, Columns: slices.Clone(columns)}
	v.Subresources.Status, v.Schema.Root = &struct{}{}, root
	lacks := func(name string) bool {
		return !slices.ContainsFunc(columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
	}
	if lacks("Ready") {
		v.Columns = slices.Insert(v.Columns, 0, Column{Name: "Ready", Type: typeString, JSONPath: `.status.conditions[?(@.type=="Ready")].status`})
	}
	if lacks("Age") {
		v.Columns = append(v.Columns, Column{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"})
	}
	d := &Definition{Spec: Spec{Group: version.Group, Scope: scope, Names: names, Versions: []Version{v}}}
	d.SetGroupVersionKind(Kind)
	d.Name = names.Plural + "." + version.Group
	return d
}

// Defines returns the kind of a CRD from [New].
func (d *Definition) Defines() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: d.Spec.Group, Version: d.Spec.Versions[0].Name, Kind: d.Spec.Names.Kind}
}

// Schema returns the schema of a CRD from [New].
func (d *Definition) Schema() *Schema { return d.Spec.Versions[0].Schema.Root }

var (
	takesES  = regexp.MustCompile(`(s|x|z|ch|sh)$`)
	takesIES = regexp.MustCompile(`[^aeiou]y$`)
)

// Plural derives the name of a resource from its kind, by the rules of regular English nouns.
func Plural(kind string) string {
	switch name := strings.ToLower(kind); {
	case strings.HasSuffix(name, "endpoints"):
		return name
	case takesES.MatchString(name):
		return name + "es"
	case takesIES.MatchString(name):
		return strings.TrimSuffix(name, "y") + "ies"
	default:
		return name + "s"
	}
}

func unknown(what, name string, known []string) error {
	return fmt.Errorf("unknown %s %.80q; %s", what, name, suggest.Hint(name, known))
}

// join appends a field's name to the path of its object.
func join(path, name string) string { return strings.TrimPrefix(path+"."+name, ".") }
