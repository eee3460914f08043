package rawjson

import (
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/validjson"
)

// Shape says what to keep of the objects of one kind. It is safe for concurrent use.
type Shape struct {
	apiVersion, kind string
	keep             paths
}

// paths is a tree of member names. A nil tree keeps all that is below it.
type paths map[string]paths

// WholeShape keeps everything.
func WholeShape(kind schema.GroupVersionKind) Shape {
	var s Shape
	s.apiVersion, s.kind = kind.ToAPIVersionAndKind()
	return s
}

// PartialShape keeps apiVersion, kind, metadata and the given paths. A path goes through arrays, whose
// elements keep their places. A scalar in the middle of a path is left out, or is null in an array.
func PartialShape(kind schema.GroupVersionKind, fields [][]string) Shape {
	s := WholeShape(kind)
	s.keep = paths{"apiVersion": nil, "kind": nil, "metadata": nil}
	for _, path := range fields {
		s.keep.add(path)
	}
	return s
}

func (p paths) add(path []string) {
	for i, name := range path {
		below, known := p[name]
		if i == len(path)-1 || known && below == nil {
			p[name] = nil
			return
		}
		if !known {
			below = paths{}
			p[name] = below
		}
		p = below
	}
}

// JSON is like the function [JSON], but keeps only the shape, and always has apiVersion and kind. The result
// may share the object's memory, and must not be changed.
func (s Shape) JSON(obj runtime.Object) ([]byte, error) {
	if partial, ok := obj.(*metav1.PartialObjectMetadata); ok {
		return encode(&metav1.PartialObjectMetadata{
			TypeMeta:   metav1.TypeMeta{APIVersion: s.apiVersion, Kind: s.kind},
			ObjectMeta: partial.ObjectMeta,
		})
	}
	data, err := encode(obj)
	if err == nil && s.keep != nil {
		data, err = s.keep.project(data)
	}
	if err != nil {
		return nil, err
	}
	if u, ok := obj.(*unstructured.Unstructured); ok && u.GetAPIVersion() != "" && u.GetKind() != "" {
		return data, nil
	}
	c, given := copier{out: []byte{'{'}}, map[string]bool{}
	for _, member := range [...]struct{ name, value string }{{"kind", s.kind}, {"apiVersion", s.apiVersion}} {
		if member.value != "" && len(unquote(firstMember(data, member.name))) == 0 {
			c.name(quote(member.name))
			c.out, given[member.name] = append(c.out, quote(member.value)...), true
		}
	}
	for name, value := range validjson.Members(data) {
		if !given[string(unquote(name))] {
			c.name(name)
			c.out = append(c.out, value...)
		}
	}
	return append(c.out, '}'), nil
}

func (p paths) project(object []byte) ([]byte, error) {
	c := copier{out: make([]byte, 0, min(len(object), 2048))}
	err := scan(object, func(s *scanner) error {
		c.in = &s.Decoder
		return p.copy(&c)
	})
	return c.out, err
}

// copy copies the wanted parts of the value that comes next.
func (p paths) copy(c *copier) error {
	if p == nil {
		return c.value()
	}
	switch c.in.PeekKind() {
	case '{':
		return c.object(func(name jsontext.Value) error {
			// The input is all in memory, so peeking leaves name as it is.
			below, wanted := p[string(unquote(name))]
			if kind := c.in.PeekKind(); !wanted || below != nil && kind != '{' && kind != '[' {
				return c.skip()
			}
			c.name(name)
			return below.copy(c)
		})
	case '[':
		c.out = append(c.out, '[')
		err := each(c.in, func() error {
			c.separate()
			return p.copy(c)
		})
		c.out = append(c.out, ']')
		return err
	default:
		c.out = append(c.out, "null"...)
		return c.skip()
	}
}
