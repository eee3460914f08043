// Package connection is the engine's way to the API server: its clients, paged lists, and the one write path. It caches
// no object.
package connection

import (
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Clients reach one cluster as one user.
type Clients struct {
	Dynamic  dynamic.Interface
	Metadata metadata.Interface
	Kinds    *kinds.Resolver
	// Config is nil for fakes.
	Config *rest.Config
}

// Connect builds clients that share one connection and one rate limit. It sends no request. If observe is not nil, it
// is called after every request.
func Connect(config *rest.Config, observe func(verb, code string)) (*Clients, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0 // It would end every watch.
	if !config.DisableCompression {
		config.DisableCompression = true
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return gzipTransport{next} })
	}
	if config.UserAgent == "" {
		config.UserAgent = "watchwright"
	}
	if config.RateLimiter == nil {
		if config.QPS > 0 {
			config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, max(config.Burst, 1))
		} else {
			// The server's priority and fairness limits its load, and the number of workers limits our concurrency.
			config.QPS = -1
		}
	}
	if observe != nil {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return observer{next, observe} })
	}

	clients, httpClient, err := connect(config)
	if err != nil {
		return nil, err
	}
	if clients.Kinds, err = kinds.ConnectOver(config, httpClient); err != nil {
		return nil, err
	}
	return clients, nil
}

// As returns clients that impersonate a user. They share this one's discovery.
func (c *Clients) As(user string) (*Clients, error) {
	if c.Config == nil {
		return nil, fmt.Errorf("cannot act as %q: the engine was given clients, not a config", user)
	}
	config := rest.CopyConfig(c.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user}
	clients, _, err := connect(config)
	if err != nil {
		return nil, err
	}
	clients.Kinds = c.Kinds
	return clients, nil
}

// Body turns JSON into what Dynamic's Create takes.
func (c *Clients) Body(data []byte) (*unstructured.Unstructured, error) {
	if c.Config != nil {
		return rawjson.Object(data)
	}
	obj := &unstructured.Unstructured{}
	return obj, json.Unmarshal(data, &obj.Object)
}

func connect(config *rest.Config) (*Clients, *http.Client, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, nil, fmt.Errorf("building the HTTP client: %w", err)
	}
	clients := &Clients{Config: config}
	if clients.Dynamic, err = rawjson.NewDynamic(config, httpClient); err != nil {
		return nil, nil, fmt.Errorf("building the dynamic client: %w", err)
	}
	if clients.Metadata, err = metadata.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, nil, fmt.Errorf("building the metadata client: %w", err)
	}
	return clients, httpClient, nil
}
