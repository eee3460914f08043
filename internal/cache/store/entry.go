package store

import (
	"encoding/binary"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/validjson"
)

// Entry is one version of one object. It never changes, so it may be read without a lock and be in
// several stores. Only Unpack, JSON, Decode and Metadata unpack it.
type Entry struct {
	// identity is a list of the name, UID and version, followed by the creation time and whether the object is being
	// deleted. It is apart from body so that a queued name does not keep an old body alive.
	identity   string
	sharedMeta *sharedMeta
	// body is a delta against base, which is a dictionary, or a sibling whose own base is one. It is empty if it is in
	// a [Spill].
	body string
	base *Entry
}

// Owner is a controller owner reference, without its version.
type Owner struct {
	Group, Kind, Name string
	UID               types.UID
}

func newEntry(h rawjson.Header) *Entry {
	identity := appendList(make([]byte, 0, 160), h.Name, h.UID, h.ResourceVersion)
	times := h.Created << 1
	if h.Deleting {
		times |= 1
	}
	return &Entry{identity: string(binary.AppendVarint(identity, times)), sharedMeta: newSharedMeta(h)}
}

// appendHeader appends the strings that the entry holds outside its body, for the body to copy from.
func (e *Entry) appendHeader(window []byte) []byte {
	if e.sharedMeta == nil {
		return window
	}
	return append(append(window, e.sharedMeta.list...), e.identity...)
}

// skip returns the identity without its first n strings.
func (e *Entry) skip(n int) string {
	rest := e.identity
	for range n {
		_, rest = cut(rest)
	}
	return rest
}

func (e *Entry) times() int64 {
	times, _ := binary.Varint([]byte(e.skip(3)))
	return times
}

// Namespace is empty for a cluster-scoped object.
func (e *Entry) Namespace() string { return first(e.sharedMeta.list) }

// Name returns metadata.name.
func (e *Entry) Name() string { return first(e.identity) }

// UID returns metadata.uid.
func (e *Entry) UID() types.UID { return types.UID(first(e.skip(1))) }

// Version returns metadata.resourceVersion.
func (e *Entry) Version() string { return first(e.skip(2)) }

// Created returns the creation time in Unix seconds, or 0 if the object has none.
func (e *Entry) Created() int64 { return e.times() >> 1 }

// Deleting reports whether the object has a deletion timestamp.
func (e *Entry) Deleting() bool { return e.times()&1 == 1 }

// Labels returns the labels, for a selector to match.
func (e *Entry) Labels() labels.Labels { return e.sharedMeta }

// Controller returns the owner reference that is marked as the controller.
func (e *Entry) Controller() (Owner, bool) { return e.sharedMeta.controller() }

// Size returns the heap that this entry alone holds. [Store.Bytes] adds what entries share.
func (e *Entry) Size() int64 {
	size := allocated(sizeOf[Entry]()) + allocated(len(e.identity)) + allocated(len(e.body))
	if e.spilled() != nil {
		return allocated(sizeOf[spilledEntry]()) + allocated(len(e.identity)) + cleanupOverhead
	}
	if e.isDictionary() || e.base == fixedDictionary || !e.base.isDictionary() {
		return size
	}
	if _, owned := e.Controller(); owned {
		size += weakOverhead // Its packer offers it to its siblings.
	}
	return size
}

// Unpack appends the object, as it was packed. It fails only with [ErrBodyLost].
func (e *Entry) Unpack(dst []byte) ([]byte, error) {
	c := codecs.Get().(*codec)
	defer codecs.Put(c)
	text, err := c.text(e)
	return append(dst, text...), err
}

// JSON returns a fresh copy of the object, with apiVersion and kind. It is for a caller that cannot fail: if the body is
// lost it returns nil, and the cache lists the object again.
func (e *Entry) JSON() []byte {
	text, _ := e.Unpack(nil)
	return text
}

// Decode decodes the object as [validjson.Unmarshal] does.
func (e *Entry) Decode(into any) error {
	c := codecs.Get().(*codec)
	defer codecs.Put(c)
	text, err := c.text(e)
	if err != nil {
		return err
	}
	return validjson.Unmarshal(text, into)
}

// Metadata returns a fresh copy of the object's metadata.
func (e *Entry) Metadata() (*metav1.ObjectMeta, error) {
	c := codecs.Get().(*codec)
	defer codecs.Put(c)
	text, err := c.text(e)
	if err != nil {
		return nil, err
	}
	return rawjson.DecodeMeta(text)
}

// GetObjectMeta gives client-go the entry's identity, and no other metadata.
func (e *Entry) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: e.Namespace(), Name: e.Name(), UID: e.UID(), ResourceVersion: e.Version()}
}

// GetObjectKind implements runtime.Object. An entry does not store its kind.
func (e *Entry) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject implements runtime.Object. An entry is immutable, so it needs no copy.
func (e *Entry) DeepCopyObject() runtime.Object { return e }
