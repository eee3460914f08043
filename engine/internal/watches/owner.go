package watches

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/watchconfig"
)

// Reasons why a chain of controller references does not lead to the owner.
var (
	errNoController = errors.New("no controller reference")
	errOtherKind    = errors.New("controlled by another kind")
)

// fetchFunc reads the metadata of the object that a reference names.
type fetchFunc func(ctx context.Context, kind schema.GroupVersionKind, ref store.Owner) (*metav1.ObjectMeta, error)

// walkOwners follows controller references from ref through the kinds in between, and returns the reference to the
// owner. The spec fixes the number of hops, so a cycle cannot keep it going.
func walkOwners(ctx context.Context, owner *watchconfig.Owner, ref store.Owner, fetch fetchFunc) (store.Owner, error) {
	for _, hop := range owner.Through {
		if err := expect(ref, hop.GroupVersionKind()); err != nil {
			return store.Owner{}, err
		}
		meta, err := fetch(ctx, hop.GroupVersionKind(), ref)
		if err != nil {
			return store.Owner{}, err
		}
		next, ok := controllerOf(meta)
		if !ok {
			return store.Owner{}, fmt.Errorf("%s %s has %w", ref.Kind, ref.Name, errNoController)
		}
		ref = next
	}
	return ref, expect(ref, owner.GroupVersionKind())
}

func expect(ref store.Owner, kind schema.GroupVersionKind) error {
	if ref.Group != kind.Group || ref.Kind != kind.Kind {
		return fmt.Errorf("%w: %s, not %s", errOtherKind, schema.GroupKind{Group: ref.Group, Kind: ref.Kind}, kind.GroupKind())
	}
	return nil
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
