package watchconfig

import (
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/watchwright/watchwright/internal/suggest"
)

// reader turns nodes into values, and continues after an error so that all errors are found.
type reader struct{ *problems }

// is returns whether n has the given kind, and adds an error if it does not.
func (r reader) is(n *node, kind yaml.Kind, want string) bool {
	switch {
	case n.isNull():
		// An empty value is nearly always a mistake, and an empty selector would select everything.
		r.add(n.at, "has no value; it must be %s", want)
	case n.kind == kind:
		return true
	case n.kind == yaml.MappingNode:
		r.add(n.at, "must be %s, not a mapping", want)
	case n.kind == yaml.SequenceNode:
		r.add(n.at, "must be %s, not a list", want)
	case kind == yaml.SequenceNode:
		r.add(n.at, "must be %s, as in [%s]", want, quote(n.text))
	default:
		r.add(n.at, "must be %s, not %s", want, quote(n.text))
	}
	return false
}

// value reads a node as the Go type of into and the options of its field's spec tag say.
func (r reader) value(n *node, into reflect.Value, options []string) {
	if n.isNull() && slices.Contains(options, "nullable") {
		return
	}
	switch p := into.Addr().Interface().(type) {
	case *string:
		if slices.Contains(options, "selector") {
			*p = r.selector(n)
		} else if r.is(n, yaml.ScalarNode, "a string") {
			*p = n.text // As it was written, so that no, 010 and 1.10 stay what they are.
		}
	case *bool:
		// The words of YAML 1.1 count too, as they do for kubectl.
		i := slices.Index([]string{"false", "true", "no", "yes", "off", "on"}, strings.ToLower(n.text))
		*p = r.scalar(n, i >= 0, "true or false") && i%2 == 1
	case *int:
		if count, err := strconv.Atoi(n.text); r.scalar(n, err == nil && count > 0, "a whole number above zero") {
			*p = count
		}
	case *time.Duration:
		if d, err := time.ParseDuration(n.text); r.scalar(n, err == nil && d > 0, "a duration above zero, such as 30s, 10m or 1h30m") {
			*p = d
		}
	case *int64:
		*p = parseBytes(n.text)
		r.scalar(n, *p > 0, "a number of bytes above zero, such as 64Mi, 500M or 1Gi")
	case *json.RawMessage:
		if r.is(n, yaml.MappingNode, "a mapping") {
			*p, _ = json.Marshal(r.untyped(n)) // It cannot fail. Keys are sorted, so equal settings are equal bytes.
		}
	case *map[string]string:
		*p = map[string]string{}
		r.is(n, yaml.MappingNode, "a mapping")
		for _, key := range n.keys {
			if r.is(n.fields[key], yaml.ScalarNode, "a string") {
				(*p)[key] = n.fields[key].text
			}
		}
	default:
		r.composite(n, into, options)
	}
}

func (r reader) composite(n *node, into reflect.Value, options []string) {
	switch kind := into.Kind(); {
	case kind == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		r.value(n, into.Elem(), options)
	case kind == reflect.Slice && r.is(n, yaml.SequenceNode, "a list"):
		if len(n.items) == 0 && slices.Contains(options, "nonEmpty") {
			r.add(n.at, "is empty; name at least one, or remove the field to have all")
		}
		into.SetZero()
		for i, item := range n.items {
			into.Set(reflect.Append(into, reflect.Zero(into.Type().Elem())))
			r.value(item, into.Index(i), nil)
		}
	case kind == reflect.Struct && r.is(n, yaml.MappingNode, "a mapping"):
		fields := jsonFields(into.Type())
		for _, key := range n.keys {
			if f, known := fields[key]; known {
				r.value(n.fields[key], into.FieldByIndex(f.Index), strings.Split(f.Tag.Get("spec"), ","))
				continue
			}
			names := slices.Collect(maps.Keys(fields))
			r.unknownField(n.at, key, names)
			if meant := suggest.Closest(key, names); meant != "" && n.fields[meant] == nil {
				r.reported[n.at.field(meant).String()] = true // Do not also report it as missing.
			}
		}
	}
}

func (ps *problems) unknownField(in *path, key string, known []string) {
	ps.add(in.field(key), "unknown field; %s", suggest.Hint(key, known))
}

// scalar returns whether n is a scalar that could be parsed, and says what is wanted if it is not.
func (r reader) scalar(n *node, parsed bool, want string) bool {
	if r.is(n, yaml.ScalarNode, want) && !parsed {
		r.add(n.at, "must be %s, not %s", want, quote(n.text))
	}
	return parsed
}

// byteQuantity excludes the quantities that are likely typos, such as 64m for 64M, and huge exponents.
var byteQuantity = regexp.MustCompile(`^[0-9]{1,18}(\.[0-9]{1,9})?([kMGT]|[KMGT]i|[eE]\+?[0-9]{1,2})?$`)

// parseBytes returns zero for anything but a number of bytes.
func parseBytes(text string) int64 {
	if byteQuantity.MatchString(text) {
		if q, err := resource.ParseQuantity(text); err == nil && q.CmpInt64(1) >= 0 && q.CmpInt64(1<<60) < 0 {
			return q.Value()
		}
	}
	return 0
}

func (r reader) untyped(n *node) any {
	switch {
	case n.kind == yaml.MappingNode:
		fields := make(map[string]any, len(n.fields))
		for _, key := range n.keys {
			fields[key] = r.untyped(n.fields[key])
		}
		return fields
	case n.kind == yaml.SequenceNode:
		items := make([]any, len(n.items))
		for i, item := range n.items {
			items[i] = r.untyped(item)
		}
		return items
	case n.tag == nullTag:
		return nil
	case n.tag == boolTag:
		return strings.EqualFold(n.text, "true")
	case n.tag != intTag && n.tag != floatTag:
		return n.text
	case !json.Valid([]byte(n.text)):
		r.add(n.at, "%s can be read in more than one way; write a plain decimal number, or quote it", quote(n.text))
		return nil
	}
	return json.Number(n.text)
}
