package store

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine/internal/rawjson"
)

// Entry is one version of one object. It never changes, so it may be read without a lock and be in
// several stores. Only JSON and Metadata decompress.
type Entry struct {
	// identity is the name, UID and version end to end. It is apart from body so that a queued
	// name does not keep an old body alive.
	identity        string
	nameEnd, uidEnd uint32

	sharedMeta sharedMeta

	body       []byte
	dictionary *dictionary
	created    int64
	plainSize  uint32
	deleting   bool
}

// Owner is a controller owner reference, without its version.
type Owner struct {
	Group, Kind, Name string
	UID               types.UID
}

func newEntry(h rawjson.Header) *Entry {
	return &Entry{
		identity:   h.Name + h.UID + h.ResourceVersion,
		nameEnd:    uint32(len(h.Name)),
		uidEnd:     uint32(len(h.Name) + len(h.UID)),
		sharedMeta: newSharedMeta(h),
		created:    h.Created,
		deleting:   h.Deleting,
	}
}

// Namespace is empty for a cluster-scoped object.
func (e *Entry) Namespace() string { return e.sharedMeta.namespace() }

// Name returns metadata.name.
func (e *Entry) Name() string { return e.identity[:e.nameEnd] }

// UID returns metadata.uid.
func (e *Entry) UID() types.UID { return types.UID(e.identity[e.nameEnd:e.uidEnd]) }

// Version returns metadata.resourceVersion.
func (e *Entry) Version() string { return e.identity[e.uidEnd:] }

// Created returns the creation time in Unix seconds, or 0 if the object has none.
func (e *Entry) Created() int64 { return e.created }

// Deleting reports whether the object has a deletion timestamp.
func (e *Entry) Deleting() bool { return e.deleting }

// Labels returns the labels, for a selector to match.
func (e *Entry) Labels() labels.Labels { return e.sharedMeta }

// Controller returns the owner reference that is marked as the controller.
func (e *Entry) Controller() (Owner, bool) { return e.sharedMeta.controller() }

// Size returns the heap that this entry alone holds. [Store.Bytes] adds what entries share.
func (e *Entry) Size() int64 {
	return allocated(sizeOf[Entry]()) + allocated(len(e.identity)) + int64(cap(e.body))
}

// JSON returns a fresh copy of the object, with apiVersion and kind.
func (e *Entry) JSON() ([]byte, error) {
	return e.dictionary.decompress(e.body, int(e.plainSize))
}

// Metadata returns a fresh copy of the object's metadata.
func (e *Entry) Metadata() (*metav1.ObjectMeta, error) {
	data, err := e.JSON()
	if err != nil {
		return nil, err
	}
	return rawjson.DecodeMeta(data)
}

// GetObjectMeta gives client-go the entry's identity, and no other metadata.
func (e *Entry) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: e.Namespace(), Name: e.Name(), UID: e.UID(), ResourceVersion: e.Version()}
}

// GetObjectKind implements runtime.Object. An entry does not store its kind.
func (e *Entry) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject implements runtime.Object. An entry is immutable, so it needs no copy.
func (e *Entry) DeepCopyObject() runtime.Object { return e }
