package apiclient

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// pollPeriod applies where the registries cannot be watched.
	pollPeriod = 2 * time.Second
	// rewatchPolls is how many polls pass before a failed watch is tried again.
	rewatchPolls = 15
	// Discovery lags behind a registry's change, so it is asked at doubling delays between these two.
	firstLook = 100 * time.Millisecond
	lastLook  = 15 * time.Second
)

// Registries are the kinds whose objects make other kinds come and go.
var Registries = []Resource{
	{Kind: schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"}, Plural: "customresourcedefinitions"},
	{Kind: schema.GroupVersionKind{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"}, Plural: "apiservices"},
}

// Await blocks until a kind is served in a way that wanted accepts, or ctx ends.
//
// It asks discovery only after a CRD or APIService of the kind's group has changed, so a kind that stays
// absent costs no requests. Without the right to watch those, it polls.
func (k *Kinds) Await(ctx context.Context, kind schema.GroupVersionKind, wanted func(Resource) bool) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	changed, poll := make(chan struct{}, 1), make(chan struct{}, 1)
	for _, registry := range Registries {
		watchers.Go(func() { k.follow(ctx, registry, kind.Group, changed, poll) })
	}

	var look <-chan time.Time
	delay := firstLook
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
			if look == nil || delay > firstLook {
				delay, look = firstLook, time.After(firstLook)
			}
			continue
		case <-look:
			look = nil
			if 2*delay <= lastLook {
				delay *= 2
				look = time.After(delay)
			}
		case <-poll:
		}
		resource, err := k.Refresh(ctx, kind)
		if err == nil && wanted(resource) {
			return
		}
		if err != nil && !errors.Is(err, ErrNotServed) {
			look = time.After(pollPeriod) // The group may be there, but down. Nothing need announce its return.
		}
	}
}

// follow signals each change to a registry's entries for one API group. The objects are not kept.
func (k *Kinds) follow(ctx context.Context, registry Resource, apiGroup string, changed, poll chan<- struct{}) {
	for ctx.Err() == nil {
		polls := rewatchPolls
		if k.metadata != nil {
			// With no resourceVersion the watch starts with every entry, so nothing is missed in a gap.
			if w, err := k.metadata.Resource(registry.GVR()).Watch(ctx, metav1.ListOptions{}); err == nil {
				relay(ctx, w, apiGroup, changed)
				polls = 1
			}
		}
		for range polls {
			if !Sleep(ctx, pollPeriod) {
				return
			}
			signal(poll)
		}
	}
}

func relay(ctx context.Context, w watch.Interface, apiGroup string, changed chan<- struct{}) {
	defer w.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case event, open := <-w.ResultChan():
			entry, ok := event.Object.(*metav1.PartialObjectMetadata)
			if !open || !ok {
				return
			}
			// A CRD is named plural.group, and an APIService version.group.
			if _, g, _ := strings.Cut(entry.Name, "."); g == apiGroup {
				signal(changed)
			}
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
