// Package rollout adds the update strategies RollingInPlace and RollingRecreate to those of package children.
//
// It stores nothing. Each reconcile works out the next step from the desired and the live children, so a rollout
// continues after a restart, and a change of the desired children during a rollout needs no special case.
package rollout

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/handlers/children"
)

// Child is one desired object.
type Child struct {
	// Its Object must be an *unstructured.Unstructured, and its UpdateStrategy the policy's Method.
	children.Child
	// Live is the existing child, or nil if there is none.
	Live   *unstructured.Unstructured
	Policy Policy
	// Unready says that Live fails a check of the handler's own, which counts like those of the policy.
	Unready bool
	// Recheck, if set, makes that check on the reply to the child's update, so that one plan can take many steps. Leave it nil if the
	// handler must see each update before it decides on the next.
	Recheck func(updated *unstructured.Unstructured) bool
}

func (c Child) String() string {
	obj, _ := c.Object.(*unstructured.Unstructured)
	return obj.GetKind() + " " + obj.GetName()
}

// Progress describes a rollout. Its reasons are those of Metacontroller's Updated condition.
type Progress struct{ Reason, Message string }

// Done reports whether every rolling child that exists is up to date.
func (p Progress) Done() bool { return p.Reason == reasonDone }

const (
	reasonDone        = "OnLatestRevision"
	reasonProgressing = "RolloutProgressing"
	reasonWaiting     = "RolloutWaiting"
)

// Plan is [children.Parent.Plan], except that the plan updates children with a rolling strategy one at a time, from the first that is
// outdated. It updates none while another rolling child is missing or terminating, or is up to date and fails its checks.
func Plan(ctx context.Context, p *children.Parent, desired []Child, options children.PlanOptions) (*children.Plan, Progress, error) {
	set, progress, stepErr := Step(desired, func(c children.Child) (bool, error) { return p.UpToDate(ctx, c) })
	// The plan's error comes first, because it gives the child's position in the whole set.
	plan, err := p.Plan(ctx, set, options)
	if err := cmp.Or(err, stepErr); err != nil {
		return nil, Progress{}, err
	}
	return plan, progress, nil
}

// Step returns the desired children, with a hold on each rolling one whose turn has not come.
func Step(desired []Child, upToDate func(children.Child) (bool, error)) ([]children.Child, Progress, error) {
	set := make([]children.Child, len(desired))
	for i, c := range desired {
		set[i] = c.Child
	}
	next, obstacle := -1, ""
	for i, c := range desired {
		if !c.Policy.Rolling() {
			continue
		}
		why := c.Policy.unhealthy(c.Live)
		if why == "" && c.Unready {
			why = "is not ready"
		}
		// Behind the first outdated child, it matters only whether one that is up to date is in the way.
		if set[i].Hold = next >= 0; set[i].Hold && (why == "" || obstacle != "") {
			continue
		}
		if c.Live != nil && c.Live.GetDeletionTimestamp() == nil {
			current, err := upToDate(set[i])
			if err != nil {
				return set, Progress{}, fmt.Errorf("%s: %w", c, err)
			}
			if !current && next < 0 {
				next = i
			}
			if !current {
				continue
			}
		}
		if why != "" && obstacle == "" {
			obstacle = c.String() + " " + why
		}
	}
	switch {
	case next < 0:
		return set, Progress{reasonDone, "no child is outdated"}, nil
	case obstacle != "":
		set[next].Hold = true
		return set, Progress{reasonWaiting, obstacle}, nil
	}
	for i := next; i < len(desired) && desired[i].Recheck != nil && desired[i].Policy.UpdateStrategy == rollingInPlace; i++ {
		set[i].Next = desired[i].doneAtOnce
	}
	return set, Progress{reasonProgressing, "updating " + desired[next].String()}, nil
}

// doneAtOnce reports whether a child's update leaves nothing to wait for. A status in the reply would be from before the update.
func (c Child) doneAtOnce(updated *unstructured.Unstructured) bool {
	return updated.Object["status"] == nil && c.Policy.unhealthy(updated) == "" && c.Recheck(updated)
}
