package watchconfig

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// keywords is a JSON schema.
type keywords = map[string]any

// formats are the schemas that a spec tag can name. On a list, they apply to its items.
func formats() map[string]keywords {
	const name = `[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?`
	text := func(pattern string) keywords { return keywords{"type": "string", "pattern": "^(" + pattern + ")$"} }
	key := text(`([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?` + name)
	return map[string]keywords{
		"name": text(name), "key": key, "namespace": text(`[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?`), "path": text(".+"),
		"apiVersion":  text(`v[0-9][-a-z0-9]*|[a-z0-9][-.a-z0-9]*/[a-z][-a-z0-9]*`),
		"kind":        {"type": "string", "pattern": kindName.String()},
		"watchedKind": text(strings.Trim(kindName.String(), "^$") + `|\*`),
		"duration":    text(`([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+`),
		"digest":      text(ConfirmAlways + "|" + strings.Trim(digestFormat.String(), "^$")),
		"bytes":       {"type": []string{"string", "integer"}, "minimum": 1, "pattern": byteQuantity.String()},
		"count":       {"type": "integer", "minimum": 1},
		"labels":      {"type": "object", "propertyNames": key, "additionalProperties": text("|" + name)},
		"operator":    {"enum": slices.Sorted(maps.Keys(operators))},
		"selector":    ref("selector"),
		"settings":    {"type": "object"},
		"metadata":    {"type": "object"},
		"onRemoval":   {"enum": []string{Release, Prune}},
	}
}

func ref(name string) keywords {
	return keywords{"allOf": []keywords{{"$ref": "#/definitions/" + name}}}
}

func has(fields ...string) keywords { return keywords{"required": fields} }

// Schema returns a JSON schema of the spec, for editors. configs has the Go type of each handler type's config, or nil if
// that is not known. A description tag on a field of such a type becomes the text that an editor shows.
func Schema(configs map[string]reflect.Type) ([]byte, error) {
	g := generator{formats: formats(), definitions: map[string]keywords{}}
	root := g.object(reflect.TypeFor[document](), nil)
	g.definitions["selector"] = g.object(reflect.TypeFor[selector](), nil)
	g.definitions["selector"]["type"] = []string{"string", "object"}
	maps.Copy(root, keywords{"$schema": "http://json-schema.org/draft-07/schema#", "title": Kind, "definitions": g.definitions})
	delete(g.definitions, "metadata")
	maps.Copy(root["properties"].(keywords), keywords{"apiVersion": keywords{"const": APIVersion}, "kind": keywords{"const": Kind}})

	is := func(field string, value any) keywords {
		return keywords{"properties": keywords{field: keywords{"const": value}}}
	}
	g.definitions["watch"]["not"] = has("namespaces", "namespaceSelector")
	g.definitions["watch"]["dependencies"] = keywords{"backfill": []string{"owner", "labelSelector"}, "fields": is("metadataOnly", false)}
	g.definitions["owner"]["not"] = keywords{"anyOf": []keywords{has("through", "annotation"), has("through", "label"), has("annotation", "label")}}

	handler, names := g.definitions["handler"], slices.Sorted(maps.Keys(configs))
	var cases []keywords
	g.inConfig = true
	for _, name := range names {
		if configs[name] != nil {
			cases = append(cases, keywords{
				"if":   keywords{"if": has("type"), "then": is("type", name), "else": is("name", name)},
				"then": keywords{"properties": keywords{"config": nullable(g.of(configs[name], nil))}},
			})
		}
	}
	if len(cases) > 0 {
		handler["allOf"], handler["properties"].(keywords)["type"].(keywords)["examples"] = cases, names
	}
	data, err := json.MarshalIndent(root, "", "  ")
	return append(data, '\n'), err
}

type generator struct {
	formats, definitions map[string]keywords
	// inConfig says that no field is required, and that any may be null.
	inConfig bool
}

// of returns the schema of a type. within lists the types that hold it.
func (g generator) of(t reflect.Type, within []reflect.Type) keywords {
	if t == nil || slices.Contains(within, t) {
		return keywords{}
	}
	switch kind, zero, within := t.Kind(), reflect.Zero(t), append(within, t); {
	case kind == reflect.Pointer:
		return g.of(t.Elem(), within)
	case kind == reflect.Struct && !g.inConfig:
		g.definitions[strings.ToLower(t.Name())] = g.object(t, within)
		return ref(strings.ToLower(t.Name()))
	case decodesItself(t), kind == reflect.Interface:
		return keywords{}
	case kind == reflect.Struct:
		return g.object(t, within)
	case kind == reflect.Map:
		return keywords{"type": "object", "additionalProperties": g.of(t.Elem(), within)}
	case kind == reflect.Array, kind == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		return keywords{"type": "array", "items": g.of(t.Elem(), within)}
	case kind == reflect.Bool:
		return keywords{"type": "boolean"}
	case zero.CanInt(), zero.CanUint():
		return keywords{"type": "integer"}
	case zero.CanFloat():
		return keywords{"type": "number"}
	}
	return keywords{"type": "string"}
}

func (g generator) object(t reflect.Type, within []reflect.Type) keywords {
	properties, fields := keywords{}, jsonFields(t)
	schema := keywords{"type": "object", "additionalProperties": false, "properties": properties}
	var required []string
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		f := fields[name]
		property := g.of(f.Type, within)
		if g.inConfig {
			nullable(property)
		} else {
			g.applyOptions(property, f)
		}
		if properties[name] = property; f.Tag.Get("description") != "" {
			property["description"] = f.Tag.Get("description")
		}
		if !g.inConfig && !strings.Contains(f.Tag.Get("json"), ",omit") {
			required = append(required, name)
			schema["required"] = required
		}
	}
	return schema
}

func (g generator) applyOptions(property keywords, f reflect.StructField) {
	isList := property["type"] == "array"
	for option := range strings.SplitSeq(f.Tag.Get("spec"), ",") {
		switch limit, isLimit := strings.CutPrefix(option, "max="); {
		case option == "nullable":
			nullable(property)
		case option == "nonEmpty":
			property["minItems"] = 1
		case isLimit && isList:
			property["maxItems"] = json.Number(limit)
		case isLimit:
			property["maximum"] = json.Number(limit)
		case option != "" && isList:
			property["items"], property["uniqueItems"] = g.formats[option], true
		case option != "":
			clear(property)
			maps.Copy(property, g.formats[option])
		}
	}
}

func nullable(schema keywords) keywords {
	if name, ok := schema["type"].(string); ok {
		schema["type"] = []string{name, "null"}
	}
	return schema
}
