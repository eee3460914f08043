package kinds

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/internal/restjson"
)

const (
	// discoveryTimeout bounds a lookup in an aggregated API that hangs.
	discoveryTimeout = 10 * time.Second
	// discoveryBurst lets a command ask for every group version of a large cluster without being throttled.
	discoveryBurst = 300
)

// Connect returns a resolver for a cluster. It sends no request.
func Connect(config *rest.Config) (*Resolver, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("building the discovery client: %w", err)
	}
	return ConnectOver(config, httpClient)
}

// ConnectOver is Connect on httpClient's connections.
func ConnectOver(config *rest.Config, httpClient *http.Client) (*Resolver, error) {
	config = rest.CopyConfig(config)
	config.Burst = cmp.Or(config.Burst, discoveryBurst)
	bounded := *httpClient
	bounded.Timeout = cmp.Or(bounded.Timeout, discoveryTimeout)
	client, err := restjson.NewOver(config, &bounded)
	if err != nil {
		return nil, fmt.Errorf("building the discovery client: %w", err)
	}
	return NewResolver(server{client}), nil
}

// server asks for one group version at a time. Aggregated discovery would return every resource of the cluster, and
// leave out the versions that are down. Callers share a request, so none of their contexts may cancel it.
type server struct {
	client *restjson.Client
}

func (s server) ServerResourcesForGroupVersion(groupVersion string) (*metav1.APIResourceList, error) {
	path := "/apis/" + groupVersion
	if groupVersion == "v1" {
		path = "/api/v1"
	}
	return restjson.Get[metav1.APIResourceList](context.Background(), s.client, path)
}

func (s server) ServerGroups() (*metav1.APIGroupList, error) {
	list, err := restjson.Get[metav1.APIGroupList](context.Background(), s.client, "/apis")
	if err != nil {
		return nil, err
	}
	core := metav1.APIGroup{Versions: []metav1.GroupVersionForDiscovery{{GroupVersion: "v1", Version: "v1"}}}
	list.Groups = slices.Insert(list.Groups, 0, core)
	return list, nil
}

// All returns every resource that allows these verbs, each in the first version that serves it, in the server's order
// of preference. It calls warn for each group version that cannot be read, and goes on.
func (k *Resolver) All(ctx context.Context, verbs []string, warn func(error)) ([]Resource, error) {
	groups, err := k.discovery.ServerGroups()
	if err != nil {
		return nil, fmt.Errorf("discovering the API groups: %w", err)
	}
	var all []Resource
	for _, g := range groups.Groups {
		seen := sets.New[string]()
		for _, v := range g.Versions {
			list, err := k.discovery.ServerResourcesForGroupVersion(v.GroupVersion)
			if ctx.Err() != nil {
				return nil, ctx.Err()
			} else if err != nil {
				warn(fmt.Errorf("discovering %s: %w", v.GroupVersion, err))
				continue
			}
			allowed := slices.DeleteFunc(slices.Clone(list.APIResources), func(r metav1.APIResource) bool {
				return !strings.Contains(r.Name, "/") && !sets.New(r.Verbs...).HasAll(verbs...)
			})
			for _, r := range slices.Concat(resources(schema.GroupVersion{Group: g.Name, Version: v.Version}, allowed)) {
				if !seen.Has(r.Plural) {
					seen.Insert(r.Plural)
					all = append(all, r)
				}
			}
		}
	}
	return all, nil
}
