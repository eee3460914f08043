// Package kinds asks API discovery which resource serves a kind, and caches the answers.
package kinds

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ErrNotServed means that the server does not serve a kind. Objects of that kind may still exist.
var ErrNotServed = errors.New("kind is not served")

// Wildcard stands in place of a kind's name for every kind of an API group.
const Wildcard = "*"

// minRefresh is the least time between two requests for one group version, so that many lookups of a missing kind make
// few requests.
const minRefresh = 50 * time.Millisecond

// Discovery is the part of client-go's discovery that tells a missing group from one that is down.
type Discovery interface {
	ServerResourcesForGroupVersion(groupVersion string) (*metav1.APIResourceList, error)
	ServerGroups() (*metav1.APIGroupList, error)
}

// Resource is how a kind is served.
type Resource struct {
	Kind       schema.GroupVersionKind
	Plural     string
	Namespaced bool
	HasStatus  bool
}

// GVR returns the resource's address.
func (r Resource) GVR() schema.GroupVersionResource {
	return r.Kind.GroupVersion().WithResource(r.Plural)
}

// String returns the resource as RBAC and kubectl spell it.
func (r Resource) String() string { return r.GVR().GroupResource().String() }

// Scope returns the namespace to address an object in: none, if the kind is cluster-scoped.
func (r Resource) Scope(namespace string) string {
	if !r.Namespaced {
		return ""
	}
	return namespace
}

// Address is Scope for one object. It refuses an empty name or namespace, which would address a collection.
func (r Resource) Address(namespace, name string) (string, error) {
	if name == "" {
		return "", fmt.Errorf("a %s needs a name", r.Kind.Kind)
	}
	if r.Namespaced && namespace == "" {
		return "", fmt.Errorf("%s %q needs a namespace", r.Kind.Kind, name)
	}
	return r.Scope(namespace), nil
}

// Resolver looks kinds up, asking only for the group versions in use. It is safe for concurrent use.
type Resolver struct {
	*knowledge
	// wait, if set, is called before each lookup that may need a request.
	wait func(context.Context) error
}

// knowledge is what a resolver shares with those that [Resolver.Limited] makes from it.
type knowledge struct {
	discovery Discovery
	flights   singleflight.Group

	mu         sync.RWMutex
	groups     map[schema.GroupVersion]group
	namespaced map[schema.GroupKind]bool
}

type group struct {
	// resources begins with those that can be watched, and watchable counts them.
	resources []Resource
	watchable int
	fetched   time.Time
}

// NewResolver returns a resolver with an empty cache.
func NewResolver(discovery Discovery) *Resolver {
	return &Resolver{knowledge: &knowledge{
		discovery:  discovery,
		groups:     map[schema.GroupVersion]group{},
		namespaced: map[schema.GroupKind]bool{},
	}}
}

// Limited returns a resolver with the same cache, whose requests are charged to a rate limit.
func (k *Resolver) Limited(wait func(context.Context) error) *Resolver {
	return &Resolver{knowledge: k.knowledge, wait: wait}
}

// Resolve returns how a kind is served. It also accepts a plural resource name in place of the kind. The result is
// cached until a request for that kind returns 404.
func (k *Resolver) Resolve(ctx context.Context, kind schema.GroupVersionKind) (Resource, error) {
	k.mu.RLock()
	resource, ok := k.groups[kind.GroupVersion()].find(kind.Kind)
	k.mu.RUnlock()
	if ok {
		return resource, nil
	}
	return k.Refresh(ctx, kind)
}

// Refresh is Resolve without the cache.
func (k *Resolver) Refresh(ctx context.Context, kind schema.GroupVersionKind) (Resource, error) {
	if kind.Version == "" || kind.Kind == "" {
		return Resource{}, fmt.Errorf("a kind and its version are required, got %q", kind)
	}
	g, err := k.refreshGroup(ctx, kind.GroupVersion())
	if err != nil {
		return Resource{}, err
	}
	if resource, ok := g.find(kind.Kind); ok {
		return resource, nil
	}
	return Resource{}, notServed(kind)
}

func (k *Resolver) refreshGroup(ctx context.Context, gv schema.GroupVersion) (group, error) {
	// Both become part of a path, and may come from an annotation.
	if strings.ContainsAny(gv.Group+gv.Version, "/%") || strings.HasPrefix(gv.Group, ".") || strings.HasPrefix(gv.Version, ".") {
		return group{}, nil
	}
	if k.wait != nil {
		if err := k.wait(ctx); err != nil {
			return group{}, err
		}
	}
	select {
	case <-ctx.Done():
		return group{}, ctx.Err()
	case result := <-k.flights.DoChan(gv.String(), func() (any, error) { return k.fetch(gv) }):
		if result.Err != nil {
			return group{}, fmt.Errorf("discovering %s: %w", gv, result.Err)
		}
		g, _ := result.Val.(group)
		return g, nil
	}
}

// versions returns those of an API group, in the server's order of preference.
func (k *Resolver) versions(ctx context.Context, group string) (versions []string, _ error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-k.flights.DoChan("/apis", func() (any, error) { return k.discovery.ServerGroups() }):
		if result.Err != nil {
			return nil, fmt.Errorf("discovering the versions of the group %q: %w", group, result.Err)
		}
		list, _ := result.Val.(*metav1.APIGroupList)
		for _, g := range list.Groups {
			for i := 0; g.Name == group && i < len(g.Versions); i++ {
				versions = append(versions, g.Versions[i].Version)
			}
		}
		return versions, nil
	}
}

// Preferred is Refresh for the first version, in the server's order of preference, that serves a kind.
func (k *Resolver) Preferred(ctx context.Context, kind schema.GroupKind) (Resource, error) {
	versions, err := k.versions(ctx, kind.Group)
	if err != nil {
		return Resource{}, err
	}
	for _, version := range versions {
		if resource, err := k.Refresh(ctx, kind.WithVersion(version)); !errors.Is(err, ErrNotServed) {
			return resource, err
		}
	}
	return Resource{}, fmt.Errorf("%s: %w", kind, ErrNotServed)
}

// Matching is Resolve for a kind that may be [Wildcard]. For that it asks the server for every kind of the group that can be
// watched, or only for the namespaced ones. Each is in the given version if that serves it, and otherwise in its preferred one.
func (k *Resolver) Matching(ctx context.Context, kind schema.GroupVersionKind, namespaced bool) (all []Resource, _ error) {
	if kind.Kind != Wildcard {
		resource, err := k.Resolve(ctx, kind)
		if err != nil {
			return nil, err
		}
		return []Resource{resource}, nil
	}
	versions, err := k.versions(ctx, kind.Group)
	if err != nil {
		return nil, err
	}
	if i := slices.Index(versions, kind.Version); i > 0 {
		versions = slices.Insert(slices.Delete(versions, i, i+1), 0, kind.Version)
	}
	seen := map[string]bool{}
	for _, version := range versions {
		g, err := k.refreshGroup(ctx, schema.GroupVersion{Group: kind.Group, Version: version})
		if err != nil {
			return nil, err
		}
		for _, r := range g.resources[:g.watchable] {
			if !seen[r.Kind.Kind] && (r.Namespaced || !namespaced) {
				seen[r.Kind.Kind], all = true, append(all, r)
			}
		}
	}
	if len(all) == 0 {
		return nil, notServed(kind)
	}
	slices.SortFunc(all, func(a, b Resource) int { return strings.Compare(a.Kind.Kind, b.Kind.Kind) })
	return all, nil
}

// Namespaced returns a kind's scope as last seen in any version, without a request. An unknown kind counts as
// namespaced.
func (k *Resolver) Namespaced(kind schema.GroupKind) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	namespaced, known := k.namespaced[kind]
	return namespaced || !known
}

// Known reports whether any version of a kind has been seen.
func (k *Resolver) Known(kind schema.GroupKind) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	_, known := k.namespaced[kind]
	return known
}

// ObjectNotFound is false for the 404 of a kind that is not served, which names no object. Its objects may still exist.
// client-go makes up a status for such a reply, and puts the name from the request in it.
func ObjectNotFound(err error) bool {
	var status apierrors.APIStatus
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		errors.As(err, &status) && status.Status().Details != nil && status.Status().Details.Name != ""
}

// ClassifyNotFound turns the 404 of a kind that is not served into [ErrNotServed], and has the kind looked up again
// next time. Other errors are returned unchanged.
func (k *Resolver) ClassifyNotFound(kind schema.GroupVersionKind, err error) error {
	if !apierrors.IsNotFound(err) || ObjectNotFound(err) {
		return err
	}
	k.mu.Lock()
	delete(k.groups, kind.GroupVersion())
	k.mu.Unlock()
	return notServed(kind)
}

func notServed(kind schema.GroupVersionKind) error {
	return fmt.Errorf("%s %s: %w", kind.GroupVersion(), kind.Kind, ErrNotServed)
}

func (k *Resolver) fetch(gv schema.GroupVersion) (group, error) {
	k.mu.RLock()
	g := k.groups[gv]
	k.mu.RUnlock()
	if time.Since(g.fetched) < minRefresh {
		return g, nil
	}

	g = group{fetched: time.Now()}
	list, err := k.discovery.ServerResourcesForGroupVersion(gv.String())
	if err != nil && !apierrors.IsNotFound(err) {
		return g, err
	}
	if list != nil {
		watchable, others := resources(gv, list.APIResources)
		g.resources, g.watchable = slices.Concat(watchable, others), len(watchable)
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.groups, func(_ schema.GroupVersion, old group) bool {
		return len(old.resources) == 0 && time.Since(old.fetched) > minRefresh
	})
	k.groups[gv] = g
	for _, r := range g.resources {
		k.namespaced[r.Kind.GroupKind()] = r.Namespaced
	}
	return g, nil
}

func resources(gv schema.GroupVersion, served []metav1.APIResource) (watchable, others []Resource) {
	// One kind can have several resources, such as OpenShift's create-only processedtemplates beside templates. A
	// lookup by kind finds the first, so those that can be watched go first.
	for _, r := range served {
		if strings.Contains(r.Name, "/") {
			continue
		}
		resource := Resource{
			Kind:       gv.WithKind(r.Kind),
			Plural:     r.Name,
			Namespaced: r.Namespaced,
			HasStatus:  slices.ContainsFunc(served, func(sub metav1.APIResource) bool { return sub.Name == r.Name+"/status" }),
		}
		if slices.Contains(r.Verbs, "watch") {
			watchable = append(watchable, resource)
		} else {
			others = append(others, resource)
		}
	}
	return watchable, others
}

func (g group) find(kindOrPlural string) (Resource, bool) {
	for _, r := range g.resources {
		if r.Kind.Kind == kindOrPlural || r.Plural == kindOrPlural {
			return r, true
		}
	}
	return Resource{}, false
}
