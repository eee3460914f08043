// Package rollout adds the update strategies RollingInPlace and RollingRecreate to those of package children.
//
// It stores nothing. Each reconcile works out the next step from the desired and the live children, so a rollout
// continues after a restart, and a change of the desired children during a rollout needs no special case.
package rollout

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/handlers/children"
)

// Child is one desired object.
type Child struct {
	Object *unstructured.Unstructured
	// Live is the existing child, or nil if there is none.
	Live   *unstructured.Unstructured
	Policy Policy
	// Sensitive, Strict, Adopt and Handover are those of [children.Child].
	Sensitive, Strict bool
	Adopt             func(*unstructured.Unstructured) (bool, error)
	Handover          map[string]string
	// Unready says that Live fails a check of the handler's own, which counts like those of the policy.
	Unready bool
}

func (c Child) String() string { return c.Object.GetKind() + " " + c.Object.GetName() }

// Desired returns the child as package children takes it.
func (c Child) Desired() children.Child {
	return children.Child{Object: c.Object, UpdateStrategy: c.Policy.Method(), Sensitive: c.Sensitive, Strict: c.Strict, Adopt: c.Adopt, Handover: c.Handover}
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

// Plan is [children.Parent.Plan], except that the plan updates at most one child with a rolling strategy: the first that is
// outdated. It updates none while another rolling child is missing or terminating, or is up to date and fails its checks.
func Plan(ctx context.Context, p *children.Parent, desired []Child, options children.PlanOptions) (*children.Plan, Progress, error) {
	// Validate the whole set first, so that an error gives the child's position in it.
	plan, err := p.Plan(ctx, asDesired(desired), options)
	if err != nil {
		return nil, Progress{}, err
	}
	set, progress, err := Step(desired, func(c children.Child) (bool, error) { return p.UpToDate(ctx, c) })
	if err != nil {
		return nil, Progress{}, err
	}
	if !progress.Done() {
		plan, err = p.Plan(ctx, set, options)
	}
	return plan, progress, err
}

func asDesired(desired []Child) []children.Child {
	set := make([]children.Child, len(desired))
	for i, c := range desired {
		set[i] = c.Desired()
	}
	return set
}

// Step returns the desired children, with a hold on each rolling one whose turn has not come.
func Step(desired []Child, upToDate func(children.Child) (bool, error)) ([]children.Child, Progress, error) {
	set := asDesired(desired)
	var outdated []int
	var obstacle string
	for i, c := range desired {
		if !c.Policy.Rolling() {
			continue
		}
		if c.Live != nil && c.Live.GetDeletionTimestamp() == nil {
			if current, err := upToDate(set[i]); err != nil {
				return nil, Progress{}, fmt.Errorf("%s: %w", c, err)
			} else if !current {
				outdated = append(outdated, i)
				continue
			}
		}
		why := c.Policy.unhealthy(c.Live)
		if why == "" && c.Unready {
			why = "is not ready"
		}
		if why != "" && obstacle == "" {
			obstacle = c.String() + " " + why
		}
	}
	if len(outdated) == 0 {
		return set, Progress{reasonDone, "no child is outdated"}, nil
	}
	progress := Progress{reasonWaiting, obstacle}
	if obstacle == "" {
		progress, outdated = Progress{reasonProgressing, "updating " + desired[outdated[0]].String()}, outdated[1:]
	}
	for _, i := range outdated {
		set[i].Hold = true
	}
	return set, progress, nil
}
