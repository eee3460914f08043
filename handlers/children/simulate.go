package children

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/handlers/simulation"
)

// Simulation is a [Parent] in a [simulation.Cluster]. It carries out what its [Preview] decides.
type Simulation struct {
	*Preview
	cluster *simulation.Cluster
}

// Simulate is [Manager.Handle] for a [simulation.Handler]. It calls reconcile only for a parent that is selected, and removes
// the children of the others where Handle would.
func (m *Manager) Simulate(cluster *simulation.Cluster, parent *unstructured.Unstructured, selected bool, reconcile func(*Simulation) error) error {
	v, err := newPreview(m.name, pruneRules{Options: &m.options, digest: m.rules.digest, confirmed: true}, parent)
	if err != nil {
		return err
	}
	switch s := (&Simulation{v, cluster}); {
	case parent.GetDeletionTimestamp() != nil:
		return s.prune(inventory{}, func(e entry, live *unstructured.Unstructured) Fate { return v.rules.fateWithParent(e, live, false) })
	case v.Paused():
	case selected && (!m.options.PruneUnselected || !v.Descendant()):
		return reconcile(s)
	case m.options.PruneUnselected:
		return s.Sync(nil, nil)
	}
	return nil
}

// find compares a desired child, which must be unstructured and have its namespace, with the object that has its name.
func (s *Simulation) find(v *Preview, desired Child) (c *child, live *unstructured.Unstructured, write bool, err error) {
	objects, err := toUnstructured([]Child{desired})
	if err != nil {
		return nil, nil, false, invalidError{err}
	}
	live = s.cluster.Get(simulation.KeyOf(objects[0]))
	c, write, err = v.compare(desired, s.cluster.Describe(objects[0].GroupVersionKind()), live)
	return c, live, write, err
}

// UpToDate is [Parent.UpToDate].
func (s *Simulation) UpToDate(desired Child) (bool, error) {
	// The question must not count as progress.
	_, live, write, err := s.find(&Preview{s.owner, s.rules, s.parent, newProgress(nil, nil)}, desired)
	if errors.Is(err, errHoldsData) {
		return true, nil
	}
	return err == nil && live != nil && !write, err
}

// Sync is [Parent.Plan] and [Parent.Sync] for children that have their namespaces. undecided is that of [PlanOptions].
func (s *Simulation) Sync(desired []Child, undecided []string) error {
	s.progress = newProgress(undecided, s.owner.missing)
	var errs []error
	wanted := inventory{}
	for _, d := range desired {
		c, live, write, err := s.find(s.Preview, d)
		if c == nil {
			return err
		}
		if wanted[c.id] = c.entry; err == nil {
			err = s.write(c, live, write && (live == nil || !c.hold))
		}
		if errs = append(errs, err); err != nil || write && live != nil && c.hold {
			s.progress.unfinished.Insert(roleOf(c.body))
		}
	}
	errs = append(errs, s.prune(wanted, func(_ entry, live *unstructured.Unstructured) Fate { return s.Fate(live) }))
	s.owner.missing = s.progress.nextMissingBefore()
	return errors.Join(append(errs, s.save())...)
}

func (s *Simulation) write(c *child, live *unstructured.Unstructured, outdated bool) (err error) {
	c.wantedUnder = s.rules.digest
	if outdated {
		if live != nil && c.strategy == Recreate {
			s.cluster.Delete(c.ref().Key())
			live = nil
		}
		marked := s.owner.marked(c, nil, c.desired)
		if live != nil {
			marked = s.owner.marked(c, live, c.desired)
			if replicas, stay := LeftReplicas(c.body, live); stay {
				_ = unstructured.SetNestedField(marked.Object, replicas, "spec", "replicas") // A spec that is not a map is left for the test to find.
			}
		}
		if live, err = s.cluster.Apply(s.owner.handler.fieldManager(), marked); err != nil {
			return fmt.Errorf("%s: %w", c.id, err)
		}
		c.uid, c.deviation = live.GetUID(), deviation(c.body, live)
		s.owner.inventory[c.id] = c.entry
		return nil
	}
	if live == nil {
		return nil
	}
	switch ours, _ := s.owner.mayWrite(c, live); { // The comparison has returned that error.
	case ours:
		marks := s.owner.withMarks(c, live)
		live.SetLabels(marks.Labels)
		live.SetAnnotations(marks.Annotations)
		live.SetOwnerReferences(marks.OwnerReferences)
		_, err = s.cluster.Update(live)
		c.uid = live.GetUID()
	case s.owner.createdOnce(c.id, c.strategy):
		return nil
	default:
		c.uid = shared
	}
	s.owner.inventory[c.id] = c.entry
	return err
}

func (s *Simulation) prune(wanted inventory, fateOf func(entry, *unstructured.Unstructured) Fate) error {
	// The stages go in reverse, so that a Namespace or CRD is decided after what it holds.
	staying := inventory{}
	for _, e := range s.owner.inventory.inRemovalOrder() {
		live := s.cluster.Get(e.ref().Key())
		switch {
		case wanted.has(e.id):
			continue
		case live == nil || !s.Owns(live):
			if s.rules.remembers(&s.owner.record, e, s.progress) {
				continue
			}
		case fateOf(e, live).stays():
			continue
		case fateOf(e, live) == Deleted && !wanted.holdsAnythingIn(e.id) && !staying.holdsAnythingIn(e.id):
			s.cluster.Delete(e.ref().Key())
		default:
			staying[e.id] = e
			if _, err := s.cluster.Merge(e.ref().Key(), map[string]any{"metadata": s.owner.withoutMarks(live)}); err != nil {
				return err
			}
		}
		s.owner.forget(e.id)
	}
	return nil
}

func (s *Simulation) save() error {
	var value *string
	if s.owner.selectedUnder = s.rules.digest; len(s.owner.inventory) > 0 {
		encoded, err := s.owner.encode(s.owner.uid, maxInventoryBytes)
		if err != nil {
			return err
		}
		value = &encoded
	}
	annotations := map[string]*string{s.owner.handler.inventoryKey(): value}
	_, err := s.cluster.Merge(s.owner.ref.Key(), map[string]any{"metadata": map[string]any{"annotations": annotations}})
	return err
}

// AsWritten returns a child without its marks, its status and the metadata that the server fills in, and nil for an object that
// is no handler's child.
func AsWritten(live *unstructured.Unstructured) *unstructured.Unstructured {
	uid := annotation(live, parentUIDAnnotation)
	if uid == "" {
		return nil
	}
	live = live.DeepCopy()
	unstructured.RemoveNestedField(live.Object, "metadata", "annotations", RoleAnnotation)
	return (&owner{uid: types.UID(uid)}).appliedFields(live)
}
