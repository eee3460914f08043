package children

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// maxDryRuns bounds the search for one patch.
const maxDryRuns = 100

// repair is the search for a patch that the server accepts, and that keeps as much of others' work as it can.
type repair struct {
	*requests
	merger
	child      *child
	live, want *unstructured.Unstructured
	owners     owners
	// result is the server's reply to the last dry run that it accepted.
	result  *unstructured.Unstructured
	dryRuns int
}

// search leaves the merger set up for the patch that it found. If there is none, it returns the server's first refusal.
func (r *repair) search(ctx context.Context) error {
	refusal := r.try(ctx)
	if !apierrors.IsInvalid(refusal) {
		return refusal
	}
	// Some atomic lists, such as a Pod's tolerations, can only grow. An item there looks the same whether another added it
	// or it is no longer desired, so a child that can be replaced keeps it only while the desired object is unchanged.
	applied := annotation(r.live, desiredAnnotation)
	r.desiredChanged = applied != r.child.desired && applied != "" && applied != unclaimed
	if r.child.strategy != Recreate || !r.desiredChanged {
		r.keepAdditions = true
		if err := r.try(ctx); !apierrors.IsInvalid(err) {
			return err
		}
	}
	if r.child.strategy == Recreate {
		return refusal
	}
	// Something else in the object contradicts the desired fields: another member of a union, or a list item whose key was
	// edited. Drop ever wider circles around the changes until the server accepts, and then put back all that can be.
	r.keepAdditions = false
	r.patch(r.want.Object, r.live.Object, r.owners)
	extras := r.extras
	for _, suspect := range []func(extra) bool{
		func(e extra) bool { return e.distance == 0 && e.owned },
		func(e extra) bool { return e.distance == 0 },
		func(e extra) bool { return e.distance <= 1 },
		func(e extra) bool { return e.distance == 0 || e.owned },
	} {
		suspects := sets.New[int]()
		for i, e := range extras {
			if suspect(e) {
				suspects.Insert(i)
			}
		}
		if suspects.Len() == 0 || suspects.Equal(r.drop) {
			continue
		}
		r.drop = suspects
		if err := r.try(ctx); err == nil {
			return r.minimize(ctx)
		} else if !apierrors.IsInvalid(err) {
			return err
		}
	}
	return refusal
}

// minimize repeats while it makes progress, because one extra can depend on another, as a mount does on its volume.
func (r *repair) minimize(ctx context.Context) error {
	for before := r.drop.Len() + 1; r.drop.Len() > 1 && r.drop.Len() < before; {
		before = r.drop.Len()
		if err := r.putBack(ctx, sets.List(r.drop)); err != nil {
			return err
		}
	}
	return nil
}

// putBack bisects extras that the server refuses together, and keeps the parts that it accepts.
func (r *repair) putBack(ctx context.Context, refused []int) error {
	if len(refused) < 2 {
		return nil
	}
	for _, half := range [][]int{refused[:len(refused)/2], refused[len(refused)/2:]} {
		r.drop.Delete(half...)
		err := r.try(ctx)
		if apierrors.IsInvalid(err) {
			r.drop.Insert(half...)
			err = r.putBack(ctx, half)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *repair) try(ctx context.Context) error {
	if r.dryRuns++; r.dryRuns > maxDryRuns {
		return fmt.Errorf("%d dry runs did not show which of its other fields contradict the desired ones: remove those by hand", maxDryRuns)
	}
	result, err := r.send(ctx, true)
	if err == nil {
		r.result = result
	}
	return err
}

func (r *repair) send(ctx context.Context, dryRun bool) (*unstructured.Unstructured, error) {
	patch := r.patch(r.want.Object, r.live.Object, r.owners)
	// A merge patch replaces whole lists, so it must not meet another version. A dry run need not fail for that.
	if !dryRun {
		if err := unstructured.SetNestedField(patch, r.live.GetResourceVersion(), "metadata", "resourceVersion"); err != nil {
			return nil, err
		}
	}
	reply := &unstructured.Unstructured{}
	return reply, r.writer.Patch(ctx, r.child.ref(), types.MergePatchType, patch, r.writeOptions(reply, dryRun))
}

func (r *repair) reportDropped(ctx context.Context) {
	var paths []string
	for _, index := range sets.List(r.drop) {
		if e := r.extras[index]; e.owned {
			paths = append(paths, e.at.String())
		}
	}
	if len(paths) > 0 {
		if r.child.sensitive {
			paths = []string{"fields"} // A path holds keys, and the values that identify a list's items.
		}
		r.warn(ctx, "FieldsRemoved", fmt.Errorf("%s: removed %s, which contradicted the desired object", r.child, strings.Join(paths, ", ")))
	}
}
