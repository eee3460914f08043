package rawjson

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// lenient accepts what encoding/json accepts, and spares the tokenizer a set of names per object.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// scanner tokenizes a document in place: the values that it returns are slices of the input.
type scanner struct {
	jsontext.Decoder
	input   bytes.Buffer
	scratch []byte
}

var (
	errNotObject = errors.New("not a JSON object")
	errNotArray  = errors.New("not a JSON array")
)

var scanners = sync.Pool{New: func() any { return new(scanner) }}

// scan lets read consume the one value in data, which must be of the given kind.
func scan(data []byte, kind jsontext.Kind, read func(*scanner) error) error {
	s := scanners.Get().(*scanner)
	s.load(data)
	defer func() {
		s.load(nil)
		scanners.Put(s)
	}()
	if s.PeekKind() != kind {
		if kind == '[' {
			return errNotArray
		}
		return errNotObject
	}
	if err := read(s); err != nil {
		return redact(err)
	}
	if _, err := s.ReadToken(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("malformed JSON: more follows the value that ends at byte %d", s.InputOffset())
	}
	return nil
}

func (s *scanner) load(data []byte) {
	s.input = *bytes.NewBuffer(data)
	s.Reset(&s.input, lenient...)
}

// each calls read for every member or element of the object or array that comes next.
func each(s *jsontext.Decoder, read func() error) error {
	if _, err := s.ReadToken(); err != nil {
		return err
	}
	for kind := s.PeekKind(); kind != '}' && kind != ']'; kind = s.PeekKind() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := s.ReadToken()
	return err
}

// redact keeps only the position of a syntax error, whose text quotes the document.
func redact(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("malformed JSON at byte %d", syntax.ByteOffset)
	}
	return err
}

// member is one name and value of an object, both as they were written.
type member struct{ name, value []byte }

func (m member) is(name string) bool { return string(unquote(m.name)) == name }

// members appends the members of a JSON object to dst.
func members(dst []member, object []byte) ([]member, error) {
	err := scan(object, '{', func(s *scanner) error {
		return each(&s.Decoder, func() error {
			name, err := s.ReadValue()
			if err != nil {
				return err
			}
			value, err := s.ReadValue()
			dst = append(dst, member{name, value})
			return err
		})
	})
	return dst, err
}

// elements calls visit with each element of a JSON array.
func elements(array []byte, visit func([]byte) error) error {
	return scan(array, '[', func(s *scanner) error {
		return each(&s.Decoder, func() error {
			value, err := s.ReadValue()
			if err != nil {
				return err
			}
			return visit(value)
		})
	})
}

// find returns the value of the last member of that name, or nil.
func find(all []member, name string) []byte {
	for i := len(all) - 1; i >= 0; i-- {
		if all[i].is(name) {
			return all[i].value
		}
	}
	return nil
}

// text returns the string member of that name, or "".
func text(all []member, name string) string { return string(unquote(find(all, name))) }

func isObject(value []byte) bool { return len(value) > 0 && value[0] == '{' }

func isArray(value []byte) bool { return len(value) > 0 && value[0] == '[' }

// unquote returns the content of a tokenized JSON string, and nil for any other value.
func unquote(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	out, _ := jsontext.AppendUnquote(nil, value) // fails only on invalid UTF-8, which it replaces
	return out
}

func quote(s string) []byte {
	out, _ := jsontext.AppendQuote(make([]byte, 0, len(s)+2), s) // as in unquote
	return out
}

// join writes members as a new JSON object.
func join(all []member) []byte {
	size := 2
	for _, m := range all {
		size += len(m.name) + len(m.value) + 2
	}
	out := append(make([]byte, 0, size), '{')
	for i, m := range all {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, m.name...), ':'), m.value...)
	}
	return append(out, '}')
}
