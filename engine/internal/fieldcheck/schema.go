package fieldcheck

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/internal/expression"
)

// kindSchema describes the fields of one kind. A nil node, there or below, allows anything.
type kindSchema struct {
	root       *node
	components map[string]*node
}

// node is the schema of one value.
type node struct {
	Ref   string  `json:"$ref"`
	AllOf []*node `json:"allOf"`

	Type                 string           `json:"type"`
	Properties           map[string]*node `json:"properties"`
	AdditionalProperties *nodeOrBool      `json:"additionalProperties"`
	Items                *node            `json:"items"`

	PreserveUnknownFields bool                      `json:"x-kubernetes-preserve-unknown-fields"`
	EmbeddedResource      bool                      `json:"x-kubernetes-embedded-resource"`
	Kinds                 []metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
}

// nodeOrBool has no node if it was true, which allows any value. The rare false is treated the same.
type nodeOrBool struct{ node *node }

func (n *nodeOrBool) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return nil
	}
	return json.Unmarshal(data, &n.node)
}

func (n *node) fields() []string { return slices.Collect(maps.Keys(n.Properties)) }

// mismatch is the first step of a path that a schema rules out.
type mismatch struct {
	// depth is the index of that step, and at is the value that it selects from.
	depth int
	at    *node
}

// walk follows a path. If an object could have a value there, it returns the path as a watch's fields would spell it:
// without the steps into lists, and only as far as its keys are known.
func (s kindSchema) walk(path []string) (keys []string, _ *mismatch) {
	at, keysKnown := s.resolve(s.root), true
	for depth, step := range path {
		if step == expression.Each {
			keysKnown = keysKnown && at != nil && at.Type == "array"
		} else if keysKnown {
			keys = append(keys, step)
		}
		switch {
		case at == nil:
		case at.Properties[step] != nil:
			at = at.Properties[step]
		case at.AdditionalProperties != nil:
			at = at.AdditionalProperties.node
		case step == expression.Each:
			at = at.Items // nil for an object, where the step could select any field
		case at.allowsUndeclared(step):
			at = nil
		default:
			return nil, &mismatch{depth, at}
		}
		at = s.resolve(at)
	}
	return keys, nil
}

func (n *node) allowsUndeclared(field string) bool {
	if n.Type != "object" && n.Type != "" {
		return false
	}
	// Built-in kinds publish raw JSON as an object with no properties, and a value of several types with no type.
	return n.PreserveUnknownFields || len(n.Properties) == 0 ||
		n.EmbeddedResource && (field == "apiVersion" || field == "kind" || field == "metadata")
}

// maxReferences ends a cycle of references.
const maxReferences = 8

// resolve follows references, and returns nil for one that leads nowhere. Kubernetes wraps a reference in allOf to give
// it a description. Any other allOf only validates values, and declares no field of its own.
func (s kindSchema) resolve(n *node) *node {
	for range maxReferences {
		switch {
		case n == nil:
			return nil
		case n.Ref != "":
			n = s.components[strings.TrimPrefix(n.Ref, "#/components/schemas/")]
		case len(n.AllOf) == 1 && n.AllOf[0] != nil && n.AllOf[0].Ref != "":
			n = n.AllOf[0]
		default:
			return n
		}
	}
	return nil
}
