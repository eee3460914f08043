package store

import (
	"encoding/binary"
	"hash/maphash"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
)

// sharedMeta is the metadata that the children of one owner usually have in common, interned so that the process holds
// one copy. It is a list of strings: the namespace, the controller (itself a list, or empty), and then label keys and
// values. Interning them together pays the table's overhead only once.
type sharedMeta struct{ list string }

var sharedMetas WeakTable[uint64, sharedMeta]

func newSharedMeta(h rawjson.Header) *sharedMeta {
	var controller string
	if c := h.Controller; c != nil {
		group, _, grouped := strings.Cut(c.APIVersion, "/")
		if !grouped {
			group = ""
		}
		controller = string(appendList(make([]byte, 0, 256), group, c.Kind, c.Name, c.UID))
	}
	list := appendList(make([]byte, 0, 512), h.Namespace, controller)
	list = appendList(list, h.Labels...)
	hash := maphash.Bytes(seed, list)
	shared := sharedMetas.Get(hash)
	if shared == nil || shared.list != string(list) {
		shared = &sharedMeta{string(list)}
		sharedMetas.Set(hash, shared)
	}
	return shared
}

func (f *sharedMeta) size() int64 {
	return weakOverhead + allocated(sizeOf[sharedMeta]()) + allocated(len(f.list))
}

func (f *sharedMeta) parts() (controller, labels string) {
	_, rest := cut(f.list)
	return cut(rest)
}

func (f *sharedMeta) controller() (Owner, bool) {
	list, _ := f.parts()
	if list == "" {
		return Owner{}, false
	}
	group, list := cut(list)
	kind, list := cut(list)
	name, list := cut(list)
	uid, _ := cut(list)
	return Owner{Group: group, Kind: kind, Name: name, UID: types.UID(uid)}, true
}

// Lookup, Has and Get implement labels.Labels.
func (f *sharedMeta) Lookup(label string) (string, bool) {
	for _, list := f.parts(); list != ""; {
		var key, value string
		key, list = cut(list)
		value, list = cut(list)
		if key == label {
			return value, true
		}
	}
	return "", false
}

func (f *sharedMeta) Has(label string) bool {
	_, ok := f.Lookup(label)
	return ok
}

func (f *sharedMeta) Get(label string) string {
	value, _ := f.Lookup(label)
	return value
}

// appendList writes each string after its length.
func appendList(list []byte, items ...string) []byte {
	for _, s := range items {
		list = append(binary.AppendUvarint(list, uint64(len(s))), s...)
	}
	return list
}

// cut takes the first string off a list.
func cut(list string) (first, rest string) {
	if size := int(list[0]); size < 0x80 {
		return list[1 : 1+size], list[1+size:]
	}
	size, n := binary.Uvarint([]byte(list[:min(len(list), binary.MaxVarintLen32)]))
	end := n + int(size)
	return list[n:end], list[end:]
}

func first(list string) string {
	first, _ := cut(list)
	return first
}
