package watchconfig

import (
	"encoding/json"
	"maps"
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

// readers says how to read each field of a mapping.
type readers map[string]func(*node)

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

func (r reader) object(n *node, fields readers) {
	if !r.is(n, yaml.MappingNode, "a mapping") {
		return
	}
	for _, key := range n.keys {
		if read, known := fields[key]; known {
			read(n.fields[key])
			continue
		}
		names := slices.Collect(maps.Keys(fields))
		r.unknownField(n.at, key, names)
		if meant := suggest.Closest(key, names); meant != "" && n.fields[meant] == nil {
			r.reported[n.at.field(meant).String()] = true // Do not also report it as missing.
		}
	}
}

func (ps *problems) unknownField(in *path, key string, known []string) {
	ps.add(in.field(key), "unknown field; %s", suggest.Hint(key, known))
}

func (r reader) list(read func(*node)) func(*node) {
	return func(n *node) {
		if r.is(n, yaml.SequenceNode, "a list") {
			for _, item := range n.items {
				read(item)
			}
		}
	}
}

// orNull accepts an empty value, for a field where that can only mean "none".
func orNull(read func(*node)) func(*node) {
	return func(n *node) {
		if !n.isNull() {
			read(n)
		}
	}
}

// notEmpty refuses [], for a list where leaving out the field means "all".
func (r reader) notEmpty(read func(*node)) func(*node) {
	return func(n *node) {
		if n.kind == yaml.SequenceNode && len(n.items) == 0 {
			r.add(n.at, "is empty; name at least one, or remove the field to have all")
		}
		read(n)
	}
}

// text takes a scalar as it was written, so that no, 010 and 1.10 stay what they are.
func (r reader) text(into *string) func(*node) {
	return scalar(r, into, "a string", func(s string) (string, bool) { return s, true })
}

func (r reader) texts(into *[]string) func(*node) {
	return r.list(func(n *node) {
		var s string
		r.text(&s)(n)
		*into = append(*into, s)
	})
}

// scalar reads a value with parse, and says what is wanted if that fails.
func scalar[T any](r reader, into *T, want string, parse func(string) (T, bool)) func(*node) {
	return func(n *node) {
		if !r.is(n, yaml.ScalarNode, want) {
			return
		}
		if value, ok := parse(n.text); ok {
			*into = value
		} else {
			r.add(n.at, "must be %s, not %s", want, quote(n.text))
		}
	}
}

// flag also takes the words of YAML 1.1, as kubectl does.
func (r reader) flag(into *bool) func(*node) {
	return scalar(r, into, "true or false", func(s string) (bool, bool) {
		i := slices.Index([]string{"false", "true", "no", "yes", "off", "on"}, strings.ToLower(s))
		return i%2 == 1, i >= 0
	})
}

func (r reader) count(into *int) func(*node) {
	return scalar(r, into, "a whole number above zero", func(s string) (int, bool) {
		n, err := strconv.Atoi(s)
		return n, err == nil && n > 0
	})
}

func (r reader) duration(into *time.Duration) func(*node) {
	return scalar(r, into, "a duration above zero, such as 30s, 10m or 1h30m", func(s string) (time.Duration, bool) {
		d, err := time.ParseDuration(s)
		return d, err == nil && d > 0
	})
}

// byteQuantity excludes the quantities that are likely typos, such as 64m for 64M, and huge exponents.
var byteQuantity = regexp.MustCompile(`^\d{1,18}(\.\d{1,9})?([kMGT]|[KMGT]i|[eE]\+?\d\d?)?$`)

func (r reader) bytes(into *int64) func(*node) {
	return scalar(r, into, "a number of bytes above zero, such as 64Mi, 500M or 1Gi", func(s string) (int64, bool) {
		if !byteQuantity.MatchString(s) {
			return 0, false
		}
		q, err := resource.ParseQuantity(s)
		return q.Value(), err == nil && q.CmpInt64(1) >= 0 && q.CmpInt64(1<<60) < 0
	})
}

// json writes keys in sorted order, so that equal settings are equal bytes.
func (r reader) json(into *json.RawMessage) func(*node) {
	return func(n *node) {
		if !r.is(n, yaml.MappingNode, "a mapping") {
			return
		}
		var err error
		if *into, err = json.Marshal(r.untyped(n)); err != nil {
			r.add(n.at, "%w", err)
		}
	}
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
