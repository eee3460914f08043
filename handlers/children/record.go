package children

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// record is what a handler stores on a parent, in the inventory annotation.
type record struct {
	inventory inventory
	// selectedUnder is the digest of the latest spec that has selected the parent, or empty if that is unknown.
	selectedUnder string
	// voidLines maps the digest of a spec to the confirm line that it had, if that line was for another spec.
	voidLines map[string]string
	// orphaning says that the parent is being deleted with --cascade=orphan.
	orphaning bool
	// witnessVersion is the API version in which the parent has the witness of such a deletion, or empty.
	witnessVersion string
	// missing is [progress.missingBefore].
	missing missingChildren
}

type storedRecord struct {
	Version int `json:"version"`
	// Parent keeps a copy of the parent, which has another UID, from inheriting the children.
	Parent  types.UID         `json:"parent"`
	Digest  string            `json:"digest,omitempty"`
	Void    map[string]string `json:"void,omitempty"`
	Orphan  bool              `json:"orphan,omitempty"`
	Witness string            `json:"witness,omitempty"`
	Missing missingChildren   `json:"missing,omitempty"`
	Kinds   []storedKind      `json:"kinds"`
}

type storedKind struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Resource   string `json:"resource"`
	// Children maps "namespace/name" or "name" to "UID" or "UID deviation". "@DIGEST" follows directly if the child was last
	// wanted under another digest than the record's.
	Children map[string]string `json:"children"`
	// Once maps those of them that are created only once to their roles.
	Once map[string]string `json:"once,omitempty"`
}

// encode returns the annotation's value, which may have at most limit bytes.
func (r record) encode(parent types.UID, limit int) (string, error) {
	stored := storedRecord{Version: inventoryVersion, Parent: parent, Digest: r.selectedUnder, Orphan: r.orphaning, Witness: r.witnessVersion, Kinds: []storedKind{}}
	stored.Void, stored.Missing = maps.Clone(r.voidLines), r.missing
	maps.DeleteFunc(stored.Void, func(digest, _ string) bool { return !r.mentions(digest) })
	var previous entry
	for _, e := range r.inventory.sorted() {
		if e.GroupKind != previous.GroupKind || e.version != previous.version || e.resource != previous.resource {
			stored.Kinds = append(stored.Kinds, storedKind{e.ref().Kind.GroupVersion().String(), e.Kind, e.resource, map[string]string{}, map[string]string{}})
		}
		value := strings.TrimSpace(string(e.uid) + " " + e.deviation)
		if e.wantedUnder != r.selectedUnder {
			value += "@" + e.wantedUnder
		}
		kind, name := stored.Kinds[len(stored.Kinds)-1], cache.NewObjectName(e.namespace, e.name).String()
		if kind.Children[name] = value; e.once {
			kind.Once[name] = e.role
		}
		previous = e
	}
	data, err := json.Marshal(stored)
	if len(data) > limit {
		return "", fmt.Errorf("the inventory of %d children would take %d bytes, and the limit is %d: split them between parents",
			len(r.inventory), len(data), limit)
	}
	return string(data), err
}

// mentions reports whether a spec is the latest to have selected the parent, or to have wanted one of its children.
func (r record) mentions(digest string) bool {
	for _, e := range r.inventory {
		if e.wantedUnder == digest {
			return true
		}
	}
	return digest == r.selectedUnder
}

// decodeRecord parses the annotation's value. A record that was written for another parent counts as empty.
func decodeRecord(value string, parent types.UID) (record, error) {
	if value == "" {
		return record{inventory: inventory{}}, nil
	}
	var stored storedRecord
	err := json.Unmarshal([]byte(value), &stored)
	// A later format may not fit the struct, and then its version explains the failure better than err does.
	if stored.Version != inventoryVersion && (err == nil || stored.Version != 0) {
		return record{}, fmt.Errorf("its format is version %d, and this program reads version %d", stored.Version, inventoryVersion)
	}
	if err != nil {
		return record{}, err
	}
	if stored.Parent != parent {
		return record{inventory: inventory{}}, nil
	}
	r := record{inventory: inventory{}, selectedUnder: stored.Digest, voidLines: stored.Void, orphaning: stored.Orphan, witnessVersion: stored.Witness, missing: stored.Missing}
	for _, kind := range stored.Kinds {
		gv, err := schema.ParseGroupVersion(kind.APIVersion)
		if err != nil || gv.Version == "" || kind.Kind == "" || kind.Resource == "" {
			return record{}, fmt.Errorf("%q %q is not a complete kind", kind.APIVersion, kind.Kind)
		}
		for name, value := range kind.Children {
			e := entry{id: id{GroupKind: gv.WithKind(kind.Kind).GroupKind(), name: name}, version: gv.Version, resource: kind.Resource}
			if namespace, rest, ok := strings.Cut(name, "/"); ok {
				e.namespace, e.name = namespace, rest
			}
			value, wantedUnder, differs := strings.Cut(value, "@")
			if e.wantedUnder = stored.Digest; differs {
				e.wantedUnder = wantedUnder
			}
			uid, deviation, _ := strings.Cut(strings.TrimSpace(value), " ")
			e.uid, e.deviation = types.UID(uid), deviation
			e.role, e.once = kind.Once[name]
			if e.name == "" || uid == "" || len(content.IsPathSegmentName(e.name))+len(content.IsPathSegmentName(e.namespace)) > 0 {
				return record{}, fmt.Errorf("the entry for %s %q is malformed", kind.Kind, name)
			}
			r.inventory[e.id] = e
		}
	}
	return r, nil
}
