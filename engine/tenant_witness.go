package engine

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/watchconfig"
)

// The only sign of --cascade=orphan on a deleted object is a finalizer that goes at once. So a spec with onRemoval: Prune owns an
// empty Lease, its witness. The garbage collector takes the owner reference off that before it removes the finalizer, which tells a
// process that did not see the deletion begin.
var witnessKind = schema.GroupVersionKind{Group: "coordination.k8s.io", Version: "v1", Kind: "Lease"}

// witnessName allows for a long name that is cut short after a dot.
func witnessName(spec string) string {
	return "watchspec-" + strings.ReplaceAll(LabelValue(spec), ".-", "-")
}

func witnessPermissions(spec *watchconfig.Spec) []Permission {
	if spec.OnRemoval != watchconfig.Prune {
		return nil
	}
	return []Permission{{
		Kind: witnessKind, Verbs: []string{"get", "create", "patch"}, Names: []string{witnessName(spec.Metadata.Name)}, Namespaces: []string{spec.Metadata.Namespace},
	}}
}

func (t *tenant) ownsWitness(ctx context.Context, x *executor) (bool, error) {
	witness, err := x.conn.GetMetadata(ctx, witnessKind, t.name.Namespace, witnessName(t.name.Name), cache.ReadOptions{Live: true})
	if err != nil {
		return false, IgnoreNotFound(err)
	}
	return slices.ContainsFunc(witness.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == t.object.UID }), nil
}

// placeWitness does its work once in each term.
func (t *tenant) placeWitness(ctx, term context.Context, x *executor) error {
	if !t.running.prune || t.witnessIn == term {
		return nil
	}
	owns, err := t.ownsWitness(ctx, x)
	if !owns && err == nil {
		// The garbage collector may have taken the reference off for a deletion that the cache does not show yet.
		// The controller's roles have list, and not get.
		specs, listErr := t.trusted.conn.Clients.Metadata.Resource(watchSpecKind.GroupVersion().WithResource("watchspecs")).Namespace(t.name.Namespace).
			List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", t.name.Name).String()})
		if listErr != nil || len(specs.Items) == 0 || specs.Items[0].DeletionTimestamp != nil {
			return listErr
		}
		ref := Ref{Kind: witnessKind, Namespace: t.name.Namespace, Name: witnessName(t.name.Name)}
		witness := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Name: ref.Name, OwnerReferences: []metav1.OwnerReference{{APIVersion: watchconfig.APIVersion, Kind: watchconfig.Kind, Name: t.name.Name, UID: t.object.UID}},
		}}
		witness.SetGroupVersionKind(witnessKind)
		err = writeAs(ctx, x.conn, ref, "", types.ApplyYAMLPatchType, witness)
	}
	if err == nil {
		t.witnessIn = term
	}
	return err
}

// deletionCascades reports whether the object's deletion is known not to be one with --cascade=orphan.
func (t *tenant) deletionCascades(ctx context.Context, x *executor) (bool, error) {
	if seen := t.cascades.Load(); seen != nil {
		return *seen, nil
	}
	if slices.Contains(t.object.Finalizers, metav1.FinalizerOrphanDependents) {
		return false, nil
	}
	if slices.Contains(t.object.Finalizers, metav1.FinalizerDeleteDependents) {
		return true, nil
	}
	owns, err := t.ownsWitness(ctx, x)
	if apierrors.IsForbidden(err) {
		return false, nil
	}
	return owns, err
}
