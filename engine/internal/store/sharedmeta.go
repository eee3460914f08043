package store

import (
	"encoding/binary"
	"strings"
	"unique"

	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/engine/internal/rawjson"
)

// sharedMeta is the metadata that the children of one owner usually have in common, interned so that the process holds
// one copy. It is a list of strings: the namespace, the controller (itself a list, or empty), and then label keys and
// values. Interning them together pays package unique's overhead only once.
type sharedMeta struct{ list unique.Handle[string] }

func newSharedMeta(h rawjson.Header) sharedMeta {
	var controller string
	if c := h.Controller; c != nil {
		group, _, grouped := strings.Cut(c.APIVersion, "/")
		if !grouped {
			group = ""
		}
		controller = string(appendList(make([]byte, 0, 256), group, c.Kind, c.Name, c.UID))
	}
	list := appendList(make([]byte, 0, 512), h.Namespace, controller)
	return sharedMeta{unique.Make(string(appendList(list, h.Labels...)))}
}

func (f sharedMeta) size() int64 { return sharedOverhead + allocated(len(f.list.Value())) }

func (f sharedMeta) namespace() string {
	namespace, _ := cut(f.list.Value())
	return namespace
}

func (f sharedMeta) parts() (controller, labels string) {
	_, rest := cut(f.list.Value())
	return cut(rest)
}

func (f sharedMeta) controller() (Owner, bool) {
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
func (f sharedMeta) Lookup(label string) (string, bool) {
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

func (f sharedMeta) Has(label string) bool {
	_, ok := f.Lookup(label)
	return ok
}

func (f sharedMeta) Get(label string) string {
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
	size, n := binary.Uvarint([]byte(list[:min(len(list), binary.MaxVarintLen32)]))
	end := n + int(size)
	return list[n:end], list[end:]
}
