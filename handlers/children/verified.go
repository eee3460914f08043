package children

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// verifiedChild is a child whose ownership this process has checked.
type verifiedChild struct {
	entry
	// resourceVersion, if set, is a version that has been synced with the wish. behind says that it is outdated, and on hold.
	resourceVersion string
	wish            wish
	behind          bool
	// mismatch is a digest of a live and a desired object that a dry run has shown to differ.
	mismatch string
}

// wish is all that decides what a sync does to a given version of a child, apart from its handover annotations.
type wish struct {
	// desired is the digest of the desired object.
	desired  string
	strategy UpdateStrategy
	hold     bool
	// sensitive says that errors must not quote the object.
	sensitive bool
}

// describes reports whether this is the record of that very version of the child.
func (v verifiedChild) describes(live metav1.Object) bool {
	return v.resourceVersion != "" && v.resourceVersion == live.GetResourceVersion() && v.uid == live.GetUID()
}

// verifiedChildren is sorted by id. Most parents have few children, and a map would take room for eight.
type verifiedChildren []verifiedChild

func (vs verifiedChildren) search(child id) (int, bool) {
	return slices.BinarySearchFunc(vs, child, func(v verifiedChild, c id) int {
		return cmp.Or(cmp.Compare(v.Group, c.Group), cmp.Compare(v.Kind, c.Kind), cmp.Compare(v.namespace, c.namespace), cmp.Compare(v.name, c.name))
	})
}

func (vs verifiedChildren) get(child id) (verifiedChild, bool) {
	if i, found := vs.search(child); found {
		return vs[i], true
	}
	return verifiedChild{}, false
}

func (vs *verifiedChildren) set(v verifiedChild) {
	// A decoded string shares its memory with others of the same object.
	v.uid, v.resourceVersion = types.UID(strings.Clone(string(v.uid))), strings.Clone(v.resourceVersion)
	if i, found := vs.search(v.id); found {
		(*vs)[i] = v
	} else {
		*vs = slices.Insert(*vs, i, v)
	}
}

func (vs *verifiedChildren) delete(child id) {
	if i, found := vs.search(child); found {
		*vs = slices.Delete(*vs, i, i+1)
	}
}
