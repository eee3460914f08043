package crcache

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// defaultSyncPeriod is controller-runtime's.
const defaultSyncPeriod = 10 * time.Hour

// settings are the manager's cache options, with their defaults.
type settings struct {
	cache.Options
	byKind map[schema.GroupVersionKind]cache.ByObject
	// connection sends its requests through the manager's HTTP client, which has the credentials.
	connection *rest.Config
	// contentType is the encoding that the manager's config asks for, if any.
	contentType string
}

func newSettings(config *rest.Config, options cache.Options) (s *settings, err error) {
	if options.NewInformer != nil {
		return nil, errors.New("the cache option NewInformer cannot apply, because this cache has informers of its own: " +
			"leave NewCache unset, and call the NewInformer of package crcache/informers from yours")
	}
	config = rest.CopyConfig(config)
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	s = &settings{Options: options, byKind: map[schema.GroupVersionKind]cache.ByObject{}, contentType: config.ContentType}
	s.Scheme = cmp.Or(s.Scheme, scheme.Scheme)
	s.DefaultNamespaces = maps.Clone(s.DefaultNamespaces)
	if s.HTTPClient == nil {
		if s.HTTPClient, err = rest.HTTPClientFor(config); err != nil {
			return nil, fmt.Errorf("building the HTTP client: %w", err)
		}
	}
	if s.Mapper == nil {
		if s.Mapper, err = apiutil.NewDynamicRESTMapper(config, s.HTTPClient); err != nil {
			return nil, fmt.Errorf("building the REST mapper: %w", err)
		}
	}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	s.connection = &rest.Config{
		Host: server.String(), Transport: s.HTTPClient.Transport, UserAgent: config.UserAgent,
		// Lists are read in small pages, which client-go's default of five requests a second would make slow.
		QPS: cmp.Or(config.QPS, -1), Burst: config.Burst, RateLimiter: config.RateLimiter,
		WarningHandler: config.WarningHandler, WarningHandlerWithContext: config.WarningHandlerWithContext,
	}

	for obj, byObject := range options.ByObject {
		kind, err := apiutil.GVKForObject(obj, s.Scheme)
		if err != nil {
			return nil, fmt.Errorf("ByObject: %w", err)
		}
		namespaced, err := apiutil.IsGVKNamespaced(kind, s.Mapper)
		if err != nil {
			return nil, fmt.Errorf("ByObject: %T: %w", obj, err)
		}
		if !namespaced && byObject.Namespaces != nil {
			return nil, fmt.Errorf("ByObject: %T is cluster-scoped, so it cannot have Namespaces", obj)
		}
		byObject.Namespaces = maps.Clone(byObject.Namespaces)
		s.byKind[kind] = byObject
	}
	return s, nil
}

// partitions returns the settings of each namespace in which the manager caches a kind. The key "" stands for all the
// namespaces that have no settings of their own.
func (s *settings) partitions(kind schema.GroupVersionKind, namespaced bool) map[string]cache.Config {
	defaults := cache.Config{
		LabelSelector: s.DefaultLabelSelector, FieldSelector: s.DefaultFieldSelector, Transform: s.DefaultTransform,
		UnsafeDisableDeepCopy: s.DefaultUnsafeDisableDeepCopy,
		EnableWatchBookmarks:  cmp.Or(s.DefaultEnableWatchBookmarks, new(true)), SyncPeriod: cmp.Or(s.SyncPeriod, new(defaultSyncPeriod)),
	}
	byObject := s.byKind[kind]
	ofKind := cache.Config{
		LabelSelector: byObject.Label, FieldSelector: byObject.Field, Transform: byObject.Transform,
		UnsafeDisableDeepCopy: byObject.UnsafeDisableDeepCopy,
		EnableWatchBookmarks:  byObject.EnableWatchBookmarks, SyncPeriod: byObject.SyncPeriod,
	}
	namespaces := byObject.Namespaces
	if namespaces == nil {
		namespaces = s.DefaultNamespaces
	}
	if !namespaced || len(namespaces) == 0 {
		return map[string]cache.Config{cache.AllNamespaces: firstSet(ofKind, defaults)}
	}

	configs := map[string]cache.Config{}
	for namespace, own := range namespaces {
		configs[namespace] = firstSet(own, ofKind, s.DefaultNamespaces[namespace], defaults)
	}
	if others, ok := configs[cache.AllNamespaces]; ok {
		var terms []fields.Selector
		for _, namespace := range slices.Sorted(maps.Keys(configs))[1:] {
			terms = append(terms, fields.OneTermNotEqualSelector(namespaceField, namespace))
		}
		if others.FieldSelector != nil && !others.FieldSelector.Empty() {
			terms = append(terms, others.FieldSelector)
		}
		others.FieldSelector = fields.AndSelectors(terms...)
		configs[cache.AllNamespaces] = others
	}
	return configs
}

// firstSet takes each setting from the first of these that has it.
func firstSet(configs ...cache.Config) (out cache.Config) {
	for _, c := range configs {
		if out.LabelSelector == nil {
			out.LabelSelector = c.LabelSelector
		}
		if out.FieldSelector == nil {
			out.FieldSelector = c.FieldSelector
		}
		if out.Transform == nil {
			out.Transform = c.Transform
		}
		out.EnableWatchBookmarks = cmp.Or(out.EnableWatchBookmarks, c.EnableWatchBookmarks)
		out.UnsafeDisableDeepCopy = cmp.Or(out.UnsafeDisableDeepCopy, c.UnsafeDisableDeepCopy)
		out.SyncPeriod = cmp.Or(out.SyncPeriod, c.SyncPeriod)
	}
	return out
}
