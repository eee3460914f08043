package template

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/rollout"
	"github.com/watchwright/watchwright/handlers/simulation"
)

// Simulate implements [simulation.Handler].
func (h *handler) Simulate(ctx context.Context, cluster *simulation.Cluster, object *unstructured.Unstructured, selected bool) error {
	return h.manager.Simulate(cluster, object, selected, func(children *children.Simulation) error {
		s := &simulator{reconciler: &reconciler{handler: h, latest: &result{}}, cluster: cluster, children: children, object: object}
		err := s.run(ctx)
		if warning := describe(s.latest.waits, missing); warning != "" {
			err = errors.Join(err, errors.New(warning))
		}
		return err
	})
}

// simulator makes one pass of a reconcile, in memory. It is the source of its evaluation.
type simulator struct {
	// The reconciler has no parent.
	*reconciler
	// The previewer reads the inputs of one evaluation.
	*previewer
	cluster  *simulation.Cluster
	children *children.Simulation
	object   *unstructured.Unstructured
}

func (s *simulator) run(ctx context.Context) error {
	key := keyOf(s.object)
	for patches := 0; ; patches++ {
		s.previewer = &previewer{objects: &files{cluster: s.cluster}, inputs: map[engine.Query][]json.RawMessage{}}
		existing, _ := s.children.Children(func(ref engine.Ref) (*unstructured.Unstructured, error) { return s.cluster.Get(ref.Key()), nil }) // It fails only if a read does.
		latest, err := (&evaluation{program: s.program, source: s, object: s.object, existing: existing, fixedTime: s.cluster.Now}).run(ctx)
		if err != nil {
			return s.setStatus(nil, err)
		}
		switch s.latest = latest; {
		case latest.unknown:
			return nil
		case latest.due:
			s.cluster.Delete(key)
			return nil
		case latest.patch == nil:
			return s.sync()
		}
		if until, _ := s.unsettled.Get(key, s.object.GetUID()); s.cluster.Now.Before(until) {
			return s.setStatus(nil, limitError{errUnsettled})
		}
		patched, err := s.cluster.Patch(key, latest.patch)
		if err != nil {
			return errors.Join(fmt.Errorf("patch: %w", err), s.sync())
		}
		if patched.GetResourceVersion() == s.object.GetResourceVersion() {
			return s.sync()
		}
		if s.object = patched; patches == maxOwnChanges {
			s.unsettled.Set(key, s.object.GetUID(), s.cluster.Now.Add(unsettledPause))
		}
	}
}

func (s *simulator) sync() error {
	valid := s.latest.withoutInvalid(func(c *desiredChild) error {
		_, err := s.children.UpToDate(c.asChild())
		return err
	})
	set, progress, err := rollout.Step(asChildren(valid), s.children.UpToDate)
	if s.rollout = progress; err == nil {
		err = s.children.Sync(set, s.latest.undecided)
	}
	if s.latest.excluded {
		return err
	}
	return s.setStatus(s.latest.status, err)
}

// setStatus is [reconciler.writeStatus]. Its error includes passErr.
func (s *simulator) setStatus(status map[string]any, passErr error) error {
	if !s.writesStatus() {
		return passErr
	}
	object := s.cluster.Get(keyOf(s.object))
	if status == nil {
		status = statusOf(object.Object)
	}
	if s.readyCondition != "" {
		s.setReadyCondition(status, object, s.cluster.Describe(object.GroupVersionKind()), passErr, s.cluster.Now)
	}
	if object.Object["status"] = status; len(status) == 0 {
		delete(object.Object, "status")
	}
	_, err := s.cluster.Update(object)
	return errors.Join(passErr, err)
}

func (s *simulator) upToDate(_ context.Context, c *desiredChild) (bool, error) {
	return s.children.UpToDate(c.asChild())
}

func (s *simulator) settled(c *desiredChild) bool {
	return s.children.Settled(refOf(c.object), c.node.child.policy.Method())
}
