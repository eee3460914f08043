package rawjson

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/watchwright/watchwright/internal/validjson"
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

// scan lets read consume the object in data.
func scan(data []byte, read func(*scanner) error) error {
	s := scanners.Get().(*scanner)
	s.load(data)
	defer func() {
		s.load(nil)
		scanners.Put(s)
	}()
	if s.PeekKind() != '{' {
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

// firstMember returns the value of the first member of that name, or nil. It does not look beyond it.
func firstMember(object []byte, name string) []byte {
	for found, value := range validjson.Members(object) {
		if string(unquote(found)) == name {
			return value
		}
	}
	return nil
}

func isObject(value []byte) bool { return len(value) > 0 && value[0] == '{' }

func isArray(value []byte) bool { return len(value) > 0 && value[0] == '[' }

func unquote(value []byte) []byte { return validjson.Unquote(value) }

func quote(s string) []byte {
	out, _ := jsontext.AppendQuote(make([]byte, 0, len(s)+2), s) // It fails only on invalid UTF-8, which it replaces.
	return out
}
