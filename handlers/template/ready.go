package template

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/handlers/internal/wellknown"
	"github.com/watchwright/watchwright/internal/expression"
)

// checkReady returns the problem that whatever depends on a child must wait for. That includes a child that is about to be
// updated, because its status describes its old spec.
func (e *evaluation) checkReady(ctx context.Context, c *desiredChild) error {
	// A Namespace or a CRD that already existed is used as it is.
	if c.live != nil && !wellknown.IsNamespaceOrCRD(c.node.kind.GroupKind()) {
		// The sync that follows runs into the same error, and reports it.
		if current, err := e.source.upToDate(ctx, c); err != nil || !current {
			return c.notReady("is not up to date yet")
		}
	}
	return e.checkReadyWhen(c, c.live)
}

// checkHealth is what the ready condition asks of a child: its readyWhen, or else the rules of kstatus.
func (e *evaluation) checkHealth(c *desiredChild) error {
	if c.live == nil || c.node.child.readyWhen != nil {
		return e.checkReadyWhen(c, c.live)
	}
	switch ready, why := expression.Ready(c.live.Object); {
	case ready:
		return nil
	case c.sensitive():
		return c.notReady("is not ready yet") // Its conditions may quote its spec.
	default:
		return c.notReady("is not ready yet: " + why)
	}
}

// checkReadyWhen takes a field that the child does not have yet to mean that it is not ready.
func (e *evaluation) checkReadyWhen(c *desiredChild, live *unstructured.Unstructured) error {
	readyWhen := c.node.child.readyWhen
	switch {
	case live == nil && e.source.settled(c):
		return nil
	case live == nil:
		return c.notReady("does not exist yet")
	case readyWhen == nil:
		return nil
	case statusIsStale(live):
		return c.notReady("has not rolled out its latest spec yet")
	}
	vars := maps.Clone(c.vars)
	vars[varSelf] = live.Object
	ready, err := e.test(readyWhen, vars)
	if p, isProblem := errors.AsType[*problem](err); err != nil && (!isProblem || p.severity != missing || e.blocker(readyWhen) != nil) {
		return err
	} else if !ready {
		return c.notReady("does not meet its readyWhen yet")
	}
	return nil
}

func (c *desiredChild) notReady(why string) *problem {
	return &problem{c.node.at(), notReady, fmt.Sprintf("%s %s", keyOf(c.object), why)}
}

// statusIsStale reports whether an object's status still describes an earlier spec, wholly or in part. That cannot be told of a
// kind that reports no observedGeneration.
func statusIsStale(live *unstructured.Unstructured) bool {
	status, _ := live.Object["status"].(map[string]any)
	observed, reported := status["observedGeneration"].(int64)
	if !reported {
		// A controller need not renew every condition, so the newest counts.
		conditions, _ := status["conditions"].([]any)
		for _, item := range conditions {
			condition, _ := item.(map[string]any)
			if generation, ok := condition["observedGeneration"].(int64); ok {
				observed, reported = max(observed, generation), true
			}
		}
	}
	return reported && (observed < live.GetGeneration() || countsOldPods(live, status))
}

// countsOldPods reports whether a workload is in the middle of a rollout, so that its ready Pods may all be old ones.
func countsOldPods(live *unstructured.Unstructured, status map[string]any) bool {
	strategy, _, _ := unstructured.NestedString(live.Object, "spec", "updateStrategy", "type")
	if live.GroupVersionKind().Group != "apps" || strategy == "OnDelete" {
		return false
	}
	count := func(field string) int64 {
		n, _ := status[field].(int64)
		return n
	}
	switch live.GetKind() {
	case "Deployment", "StatefulSet":
		partition, _, _ := unstructured.NestedInt64(live.Object, "spec", "updateStrategy", "rollingUpdate", "partition")
		return count("updatedReplicas") < count("replicas")-partition
	case "DaemonSet":
		return count("updatedNumberScheduled") < count("currentNumberScheduled")
	}
	return false
}
