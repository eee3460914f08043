package cache

import (
	"bytes"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/validjson"
)

// Found is an object that a read has found in a cache, or else at the source. A reply is kept as it came, because making an
// entry of it costs more than reading it. Each method returns a fresh copy.
type Found struct {
	entry *store.Entry
	Kind  schema.GroupVersionKind
	Reply runtime.Object
}

// Name returns the object's name, and decodes nothing.
func (f Found) Name() string {
	if f.Reply == nil {
		return f.entry.Name()
	}
	_, name, _, _ := rawjson.Identity(f.Reply)
	return name
}

// Metadata returns the object's metadata.
func (f Found) Metadata() (*metav1.ObjectMeta, error) {
	if f.Reply == nil {
		return f.entry.Metadata()
	}
	return rawjson.Meta(f.Reply)
}

// JSON returns the object, with apiVersion and kind.
func (f Found) JSON() ([]byte, error) {
	if f.Reply == nil {
		return f.entry.Unpack(nil)
	}
	text, err := rawjson.WholeShape(f.Kind).JSON(f.Reply)
	return bytes.Clone(text), err
}

// Decode decodes the object as [validjson.Unmarshal] does.
func (f Found) Decode(into any) error {
	if f.Reply == nil {
		return f.entry.Decode(into)
	}
	text, err := rawjson.WholeShape(f.Kind).JSON(f.Reply)
	if err != nil {
		return err
	}
	return validjson.Unmarshal(text, into)
}
