package crd

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Limits on schemas whose named types are written out. Each field counts as its text plus fieldBytes.
const (
	maxDepth   = 32
	maxBytes   = 1 << 20
	fieldBytes = 200
)

// Problem is a mistake in a short schema. Path begins with types, spec or status.
type Problem struct {
	Path []string
	Err  error
}

// scalars gives the type in OpenAPI for each name in a short schema.
var scalars = map[string]string{"string": typeString, "integer": typeInteger, "float": typeNumber, "boolean": typeBoolean}

// Compiler compiles the kinds of one spec, which share a limit on their size. The zero value is ready.
type Compiler struct{ bytes int }

// compiler works on one kind.
type compiler struct {
	*Compiler
	types    map[string]any
	problems []Problem
	// expanding holds the named types that are being written out, and used all that have been.
	expanding, used []string
}

// Compile returns the schema of a kind. Each argument is a JSON object in the short form, or is empty. A field there is an object
// of more fields, or a string such as "[]string | minItems=1".
func (all *Compiler) Compile(types, spec, status json.RawMessage) (*Schema, []Problem) {
	c := &compiler{Compiler: all}
	c.types = c.decode("types", types)
	root := &Schema{Type: typeObject, Properties: map[string]*Schema{
		"apiVersion": {Type: typeString}, "kind": {Type: typeString}, "metadata": {Type: typeObject},
		"spec":   c.object([]string{"spec"}, c.decode("spec", spec), 1),
		"status": c.object([]string{"status"}, c.decode("status", status), 1),
	}}
	// Either way, an expression can rely on the spec being there.
	if spec := root.Properties["spec"]; len(spec.Required) > 0 {
		root.Required = []string{"spec"}
	} else {
		spec.Default = json.RawMessage("{}")
	}
	c.completeStatus(root.Properties["status"])
	for _, name := range slices.Sorted(maps.Keys(c.types)) {
		if scalars[name] != "" || name == typeObject {
			c.fail([]string{"types", name}, errors.New("this is the name of a built-in type"))
		} else if !slices.Contains(c.used, name) {
			c.named([]string{"types", name}, name, 1)
		}
	}
	return root, c.problems
}

func (c *compiler) fail(at []string, err error) {
	c.problems = append(c.problems, Problem{slices.Clone(at), err})
}

func (c *compiler) decode(section string, data json.RawMessage) (fields map[string]any) {
	if len(data) > 0 && json.Unmarshal(data, &fields) != nil {
		c.fail([]string{section}, errors.New("must be a mapping"))
	}
	return fields
}

func (c *compiler) completeStatus(status *Schema) {
	for _, name := range status.Required {
		c.fail([]string{"status", name}, errors.New("a field of the status cannot be required, or the Ready condition could not be written before it"))
	}
	text := &Schema{Type: typeString}
	generation := &Schema{Type: typeInteger, Format: "int64"}
	for name, s := range map[string]*Schema{
		"observedGeneration": generation,
		"conditions": {Type: typeArray, ListType: "map", ListMapKeys: []string{"type"}, Items: &Schema{
			Type: typeObject, Required: []string{"status", "type"}, Properties: map[string]*Schema{
				"type": text, "status": text, "reason": text, "message": text, "observedGeneration": generation,
				"lastTransitionTime": {Type: typeString, Format: "date-time"},
			},
		}},
	} {
		if status.Properties[name] != nil {
			c.fail([]string{"status", name}, errors.New("every kind has this field; remove it"))
		}
		status.Properties[name] = s
	}
}

// object gives an object whose fields have defaults the default {}, so that those apply even where it is left out.
func (c *compiler) object(at []string, fields map[string]any, depth int) *Schema {
	s := &Schema{Type: typeObject, Properties: map[string]*Schema{}}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		field, required := c.field(append(at, name), fields[name], depth+1)
		if s.Properties[name] = field; field.Default != nil {
			s.Default = json.RawMessage("{}")
		} else if required {
			s.Required = append(s.Required, name)
		}
	}
	if len(s.Required) > 0 {
		s.Default = nil
	}
	return s
}

// field returns an empty schema after a mistake.
func (c *compiler) field(at []string, written any, depth int) (_ *Schema, required bool) {
	text, isText := written.(string)
	switch {
	case !c.spend(at, len(at[len(at)-1])+len(text)):
	case isText && strings.Contains(text, "${") && !strings.Contains(text, "|"):
		c.fail(at, errors.New("must be a type, such as integer; the expression belongs in the status of a template"))
	case isText:
		name, markers, _ := strings.Cut(text, "|")
		s, required := c.typed(at, strings.TrimSpace(name), depth)
		if s.Type != "" {
			if err := s.mark(markers, &required); err != nil {
				c.fail(at, err)
			}
		}
		return s, required
	default:
		if fields, _ := written.(map[string]any); len(fields) > 0 && c.within(at, depth) {
			return c.object(at, fields, depth), false
		} else if len(fields) == 0 {
			c.fail(at, errors.New(`must be a type such as string, "[]string" or object, or a mapping of fields`))
		}
	}
	return &Schema{}, false
}

// spend reports whether there is room for one more field. Only the first that lacks it is a problem.
func (c *compiler) spend(at []string, textBytes int) bool {
	if c.bytes > maxBytes {
		return false
	}
	if c.bytes += textBytes + fieldBytes; c.bytes > maxBytes {
		c.fail(at, fmt.Errorf("with their types written out, the spec's kinds are larger than the limit of %d MiB", maxBytes>>20))
	}
	return c.bytes <= maxBytes
}

func (c *compiler) within(at []string, depth int) bool {
	if depth > maxDepth {
		c.fail(at, fmt.Errorf("the kind nests deeper than the limit of %d", maxDepth))
	}
	return depth <= maxDepth
}

func (c *compiler) typed(at []string, name string, depth int) (_ *Schema, required bool) {
	inner := func(name string) *Schema {
		s, _ := c.typed(at, name, depth+1)
		s.Default = nil // An item is never left out.
		return s
	}
	switch {
	case !c.within(at, depth), strings.Contains(name, "]") && !c.spend(at, 0):
		return &Schema{}, false
	case scalars[name] != "":
		return &Schema{Type: scalars[name]}, false
	case name == typeObject:
		return &Schema{Type: typeObject, Open: true}, false
	case strings.HasPrefix(name, "[]"):
		return &Schema{Type: typeArray, Items: inner(strings.TrimPrefix(name, "[]"))}, false
	case strings.HasPrefix(name, "map[string]"):
		return &Schema{Type: typeObject, Values: inner(strings.TrimPrefix(name, "map[string]"))}, false
	}
	return c.named(at, name, depth)
}

func (c *compiler) named(at []string, name string, depth int) (_ *Schema, required bool) {
	switch written, declared := c.types[name]; {
	case strings.HasPrefix(name, "map["):
		c.fail(at, errors.New("the keys of a map are strings, as in map[string]integer"))
	case !declared && strings.Contains(name, "="):
		c.fail(at, errors.New(`a "|" must come between the type and its markers`))
	case !declared:
		c.fail(at, unknown("type", name, slices.Concat(slices.Collect(maps.Keys(scalars)), slices.Collect(maps.Keys(c.types)), []string{typeObject})))
	case slices.Contains(c.expanding, name):
		c.fail(at, fmt.Errorf("a type cannot hold itself: %s holds %s", strings.Join(c.expanding, " holds "), name))
	default:
		c.expanding, c.used = append(c.expanding, name), append(c.used, name)
		defer func() { c.expanding = c.expanding[:len(c.expanding)-1] }()
		return c.field([]string{"types", name}, written, depth+1)
	}
	return &Schema{}, false
}
