package store

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
)

// Options says what to keep of the objects of one kind.
type Options struct {
	Kind schema.GroupVersionKind
	// MetadataOnly keeps apiVersion, kind and metadata.
	MetadataOnly bool
	// Fields keeps these paths as well as those three. Default: the whole object.
	Fields [][]string
	// DropManagedFields is for an encoder that would keep metadata.managedFields. [JSON] never does.
	DropManagedFields bool
}

// Encoder returns an object's header and the text to hold for it, which nothing may change afterwards. The text can be
// in any encoding, but unless that is JSON only [Entry.Unpack] can read it back.
type Encoder func(runtime.Object) (rawjson.Header, []byte, error)

// ErrLeftOut is an encoder's error for a version of an object that nobody is to see.
var ErrLeftOut = errors.New("the transform failed")

// JSON returns an encoder for whatever [rawjson.JSON] takes. Its errors hold no more of an object than its name.
func JSON(opts Options) Encoder {
	shape := rawjson.WholeShape(opts.Kind)
	if opts.MetadataOnly {
		shape = rawjson.PartialShape(opts.Kind, nil)
	} else if len(opts.Fields) > 0 {
		shape = rawjson.PartialShape(opts.Kind, opts.Fields)
	}
	return func(obj runtime.Object) (rawjson.Header, []byte, error) {
		text, err := shape.JSON(obj)
		if err != nil {
			namespace, name, _, _ := rawjson.Identity(obj)
			return rawjson.Header{}, nil, fmt.Errorf("encoding %s %s/%s: %w", opts.Kind.Kind, namespace, name, err)
		}
		return rawjson.ReadHeader(text), text, nil
	}
}

// notPacked is the base of an entry whose body is its text.
var notPacked = &Entry{}

// Plain returns an entry that shares the encoder's text. It is for an object that is only read, and not put in a store.
func (encode Encoder) Plain(obj runtime.Object) (*Entry, error) {
	h, text, err := encode(obj)
	if err != nil {
		return nil, err
	}
	e := newEntry(h)
	e.base, e.body = notPacked, stringOf(text)
	return e, nil
}
