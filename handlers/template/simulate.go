package template

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/handlers/children"
	"github.com/watchwright/watchwright/handlers/internal/related"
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
	cluster  *simulation.Cluster
	children *children.Simulation
	object   *unstructured.Unstructured
}

func (s *simulator) run(ctx context.Context) error {
	key := keyOf(s.object)
	for patches := 0; ; patches++ {
		latest, err := (&evaluation{program: s.program, source: s, object: s.object, existing: s.children.Children(), fixedTime: s.cluster.Now}).run(ctx)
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
	for _, c := range s.latest.desired {
		if _, err := s.children.UpToDate(c.asChild().Desired()); errors.Is(err, children.ErrInvalid) {
			s.latest.waits = append(s.latest.waits, wait{c.node.at(), problemf(c.node.at(), failed, "%v", err)})
			s.latest.undecided = append(s.latest.undecided, c.node.name)
		}
	}
	var desired []rollout.Child
	for _, c := range s.latest.desired {
		if !slices.Contains(s.latest.undecided, c.node.name) {
			desired = append(desired, c.asChild())
		}
	}
	set, progress, err := rollout.Step(desired, s.children.UpToDate)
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

func (s *simulator) describe(_ context.Context, kind schema.GroupVersionKind) (engine.Resource, error) {
	return s.cluster.Describe(kind), nil
}

func (s *simulator) list(ctx context.Context, _ *input, selection related.Selection, _ engine.Resource) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		more := true
		err := s.cluster.Each(ctx, selection.Query(), func(obj *unstructured.Unstructured) error {
			more = more && yield(obj.MarshalJSON())
			return nil
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

func (*simulator) saw(*unstructured.Unstructured) {}

func (s *simulator) upToDate(_ context.Context, c *desiredChild) (bool, error) {
	return s.children.UpToDate(c.asChild().Desired())
}

func (s *simulator) settled(c *desiredChild) bool {
	return s.children.Settled(refOf(c.object), c.node.child.policy.Method())
}
