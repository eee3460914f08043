// Package owners follows controller references to the owner that a watch names, and labels the objects that lead there.
package owners

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/watchconfig"
)

// Reasons why a chain of controller references does not lead to the owner.
var (
	ErrNoController = errors.New("no controller reference")
	ErrOtherKind    = errors.New("controlled by another kind")
)

// fetchFunc reads the metadata of the object that a reference names.
type fetchFunc func(ctx context.Context, kind schema.GroupVersionKind, ref store.Owner) (*metav1.ObjectMeta, error)

// Walk follows controller references from ref through the kinds in between, and returns the reference to the
// owner. The spec fixes the number of hops, so a cycle cannot keep it going.
func Walk(ctx context.Context, owner *watchconfig.Owner, ref store.Owner, fetch fetchFunc) (store.Owner, error) {
	for _, hop := range owner.Through {
		if err := Expect(ref, hop.GroupVersionKind()); err != nil {
			return store.Owner{}, err
		}
		meta, err := fetch(ctx, hop.GroupVersionKind(), ref)
		if err != nil {
			return store.Owner{}, err
		}
		next, ok := controllerOf(meta)
		if !ok {
			return store.Owner{}, fmt.Errorf("%s %s has %w", ref.Kind, ref.Name, ErrNoController)
		}
		ref = next
	}
	return ref, Expect(ref, owner.GroupVersionKind())
}

// Expect returns [ErrOtherKind] unless a reference is to an object of a kind.
func Expect(ref store.Owner, kind schema.GroupVersionKind) error {
	if ref.Group != kind.Group || ref.Kind != kind.Kind {
		return fmt.Errorf("%w: %s, not %s", ErrOtherKind, schema.GroupKind{Group: ref.Group, Kind: ref.Kind}, kind.GroupKind())
	}
	return nil
}

// ValidName reports whether a request could address this name. Other names are kept out of the queues.
func ValidName(name string) bool {
	return name != "" && len(name) <= validation.DNS1123SubdomainMaxLength && len(content.IsPathSegmentName(name)) == 0
}

// controllerOf returns an object's controller reference.
func controllerOf(meta *metav1.ObjectMeta) (store.Owner, bool) {
	ref := metav1.GetControllerOfNoCopy(meta)
	if ref == nil {
		return store.Owner{}, false
	}
	kind := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
	return store.Owner{Group: kind.Group, Kind: kind.Kind, Name: ref.Name, UID: ref.UID}, true
}

// LabelValue returns an owner's name if that is a valid label value. Otherwise it returns the start of the name and a
// hash. Clusters store the result, so it must never change.
func LabelValue(name string) string {
	if len(validation.IsValidLabelValue(name)) == 0 {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	hash := hex.EncodeToString(sum[:5])
	// Some names, such as those of RBAC roles, hold characters that a label value may not.
	prefix := strings.Map(func(r rune) rune {
		if r == '.' || r == '_' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' {
			return r
		}
		return '-'
	}, name)
	prefix = prefix[:min(len(prefix), validation.LabelValueMaxLength-len(hash)-1)]
	return strings.TrimLeft(strings.TrimRight(prefix, "-_.")+"-"+hash, "-_.")
}
