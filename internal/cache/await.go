package cache

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/internal/async"
	"github.com/watchwright/watchwright/internal/kinds"
)

const (
	// discoveryPoll is the period of discovery requests while the API registries cannot be watched.
	discoveryPoll = 2 * time.Second
	// Discovery lags behind a change to a CRD, so after one it is asked at doubling delays between these two.
	firstRecheck, lastRecheck = 100 * time.Millisecond, 15 * time.Second
)

// APIRegistries are the kinds whose objects add and remove other kinds.
var APIRegistries = []schema.GroupVersionKind{
	{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"},
	{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"},
}

// awaitKind blocks until a kind is served in a way that wanted accepts, or ctx ends.
func (p *Pool) awaitKind(ctx context.Context, kind schema.GroupVersionKind, wanted func(kinds.Resource) bool) {
	p.AwaitGroup(ctx, kind.Group, func() (bool, error) {
		resource, err := p.Kinds.Refresh(ctx, kind)
		return err == nil && wanted(resource), err
	})
}

// AwaitGroup calls discover whenever the kinds of an API group may have changed, until it is done or ctx ends.
//
// That is only after a CRD or APIService of the group has changed, so a kind that stays absent costs no requests. All
// callers share one watch on each of those. Without permission to watch them, it polls.
func (p *Pool) AwaitGroup(ctx context.Context, group string, discover func() (done bool, err error)) {
	groupChanged, statusChanged := async.NewSignal(), async.NewSignal()
	var registries []*Informer
	for _, registry := range APIRegistries {
		informer, release := cmp.Or(p.Cluster, p).Acquire(Scope{Kind: registry, MetadataOnly: true, watchOnly: true})
		defer release()
		defer informer.Subscribe(&Listener{StatusChanged: statusChanged, OnEvent: func(e Event) {
			// A CRD is named plural.group, and an APIService version.group.
			if _, changed, _ := strings.Cut(e.Entry().Name(), "."); changed == group {
				groupChanged.Notify()
			}
		}})()
		registries = append(registries, informer)
	}

	var recheck <-chan time.Time
	for delay := lastRecheck; ; {
		for _, informer := range registries {
			if recheck == nil && informer.Status().Failing() {
				recheck = time.After(discoveryPoll)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-statusChanged:
		case <-groupChanged:
			if delay > firstRecheck {
				delay, recheck = firstRecheck, time.After(firstRecheck)
			}
		case <-recheck:
			done, err := discover()
			switch recheck, delay = nil, min(2*delay, lastRecheck); {
			case done:
				return
			case err != nil && !errors.Is(err, kinds.ErrNotServed):
				recheck = time.After(discoveryPoll) // The group may be down, and nothing need announce its return.
			case delay < lastRecheck:
				recheck = time.After(delay)
			}
		}
	}
}
