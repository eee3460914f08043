package rawjson

import (
	"github.com/go-json-experiment/json/jsontext"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// The parts of a document.
const (
	partAPIVersion = iota
	partKind
	partNamespace
	partName
	partUID
	partVersion
	partAnnotations
	partWhole
	partCount
)

var (
	topParts      = map[string]int{"apiVersion": partAPIVersion, "kind": partKind}
	metadataParts = map[string]int{
		"namespace": partNamespace, "name": partName, "uid": partUID, "resourceVersion": partVersion, "annotations": partAnnotations,
	}
)

// document is an object less the dropped fields, and the parts of it that client-go reads, all as JSON.
// An absent part is empty.
type document [partCount][]byte

func (d *document) text(part int) string { return string(unquote(d[part])) }

// raw object returns the map of an Unstructured that carries a copy of the document.
func (d *document) rawObject() map[string]any {
	metadata := make(map[string]any, len(metadataParts))
	out := map[string]any{"metadata": metadata, payloadKey: string(d[partWhole])}
	d.copyText(out, "apiVersion", partAPIVersion)
	d.copyText(out, "kind", partKind)
	d.copyText(metadata, "namespace", partNamespace)
	d.copyText(metadata, "name", partName)
	d.copyText(metadata, "uid", partUID)
	d.copyText(metadata, "resourceVersion", partVersion)
	// Only a bookmark has no name, and one of its annotations ends a streamed list.
	if metadata["name"] == nil && isObject(d[partAnnotations]) {
		var annotations map[string]any
		if utiljson.Unmarshal(d[partAnnotations], &annotations) == nil {
			metadata["annotations"] = annotations
		}
	}
	return out
}

func (d *document) copyText(dst map[string]any, name string, part int) {
	if value := d.text(part); value != "" {
		dst[name] = value
	}
}

// parse calls use with the document in data, which is valid only during the call.
// If item is not nil it gets each element of the member "items", which the document then lacks.
func parse(data []byte, item, use func(*document) error) error {
	return scan(data, func(s *scanner) error {
		t := trimmer{copier: copier{&s.Decoder, s.scratch[:0]}, item: item}
		doc, err := t.document()
		s.scratch = t.out
		if err != nil {
			return err
		}
		return use(&doc)
	})
}

// trimmer makes a document in one pass, because tokenizing is the largest cost of a first sync.
type trimmer struct {
	copier
	item  func(*document) error
	spans [partCount]struct{ start, end int }
}

// document appends the object that comes next to t.out.
func (t *trimmer) document() (doc document, err error) {
	if t.in.PeekKind() != '{' {
		if err = t.skip(); err == nil {
			err = errNotObject
		}
		return doc, err
	}
	clear(t.spans[:])
	t.spans[partWhole].start = len(t.out)
	if err := t.object(t.topMember); err != nil {
		return doc, err
	}
	t.spans[partWhole].end = len(t.out)
	for part, span := range t.spans {
		doc[part] = t.out[span.start:span.end]
	}
	return doc, nil
}

func (t *trimmer) topMember(name jsontext.Value) error {
	key := unquote(name)
	if string(key) == "items" && t.item != nil {
		return t.items()
	}
	part, wanted := topParts[string(key)]
	isMetadata := string(key) == "metadata"
	t.name(name)
	switch {
	case wanted:
		return t.note(part, t.value)
	case isMetadata && t.in.PeekKind() == '{':
		return t.object(t.metadataMember)
	default:
		return t.value()
	}
}

func (t *trimmer) metadataMember(name jsontext.Value) error {
	key := unquote(name)
	if string(key) == "managedFields" {
		return t.skip()
	}
	part, wanted := metadataParts[string(key)]
	before := len(t.out)
	t.name(name)
	switch {
	case !wanted:
		return t.value()
	case part == partAnnotations && t.in.PeekKind() == '{':
		return t.annotations(before)
	default:
		return t.note(part, t.value)
	}
}

// annotations takes its own name back out, from before on, if last-applied was the only one.
func (t *trimmer) annotations(before int) error {
	start, dropped := len(t.out), false
	err := t.object(func(name jsontext.Value) error {
		if string(unquote(name)) == lastApplied {
			dropped = true
			return t.skip()
		}
		t.name(name)
		return t.value()
	})
	if dropped && len(t.out) == start+len("{}") {
		t.out = t.out[:before]
	} else {
		t.spans[partAnnotations].start, t.spans[partAnnotations].end = start, len(t.out)
	}
	return err
}

// note records where write puts a part.
func (t *trimmer) note(part int, write func() error) error {
	start := len(t.out)
	err := write()
	t.spans[part].start, t.spans[part].end = start, len(t.out)
	return err
}

func (t *trimmer) items() error {
	switch t.in.PeekKind() {
	case 'n':
		return t.skip()
	case '[':
		inner := trimmer{copier: copier{in: t.in}}
		return each(t.in, func() error {
			inner.out = inner.out[:0]
			doc, err := inner.document()
			if err != nil {
				return err
			}
			return t.item(&doc)
		})
	default:
		return errNotArray
	}
}
