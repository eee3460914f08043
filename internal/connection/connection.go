// Package connection holds all that acts as one identity: its API clients, its caches and its one write path.
package connection

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"sync"
	"weak"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/watchwright/watchwright/internal/access"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/rawjson"
	"github.com/watchwright/watchwright/internal/kinds"
)

// Connection reaches one cluster as one user. Its caches hold only what that user was sent, and answer no other
// connection's reads. It is safe for concurrent use.
type Connection struct {
	cache.Pool
	// Clients are the pool's source.
	Clients cache.Clients
	// Leader is set before use, if at all. Check returns the present term of leadership, or why the process may not write.
	Leader interface {
		Check() (term context.Context, err error)
	}

	// config is nil for fakes.
	config *rest.Config
	// own is the process's own connection, if this one impersonates a user.
	own *Connection

	mu sync.Mutex
	// users holds the connections that [Connection.As] has made, for as long as a client or a watch uses them.
	users map[string]weak.Pointer[Connection]
}

// New returns a connection over clients that exist, such as fakes.
func New(clients cache.Clients, resolver *kinds.Resolver, log *slog.Logger) *Connection {
	return &Connection{Pool: cache.Pool{Source: clients, Kinds: resolver, Log: log}, Clients: clients, users: map[string]weak.Pointer[Connection]{}}
}

// Connect builds clients that share one HTTP client and one rate limit. It sends no request. If observe is not nil, it
// is called after every request.
func Connect(config *rest.Config, log *slog.Logger, observe func(verb, code string)) (*Connection, error) {
	config = rest.CopyConfig(config)
	config.Timeout = 0 // It would end every watch.
	compress := !config.DisableCompression
	config.DisableCompression = true
	if config.Transport == nil && config.WrapTransport == nil { // The caller's own may never report that it has a connection.
		config.Wrap(limitDials(maxDialWait))
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return transport{next, compress, observe} })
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
	return connect(config, nil, log)
}

// connect makes a resolver unless it is given one.
func connect(config *rest.Config, resolver *kinds.Resolver, log *slog.Logger) (*Connection, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("building the HTTP client: %w", err)
	}
	var clients cache.Clients
	if clients.Dynamic, err = rawjson.NewDynamic(config, httpClient); err != nil {
		return nil, fmt.Errorf("building the dynamic client: %w", err)
	}
	if clients.Metadata, err = metadata.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, fmt.Errorf("building the metadata client: %w", err)
	}
	if resolver == nil {
		if resolver, err = kinds.ConnectOver(config, httpClient); err != nil {
			return nil, err
		}
	}
	c := New(clients, resolver, log)
	c.config = config
	return c, nil
}

// Fake reports whether the connection was made by [New].
func (c *Connection) Fake() bool { return c.config == nil }

// As returns the one connection that impersonates a user. It shares this one's discovery, rate limit, leadership
// and spill file.
func (c *Connection) As(user string) (*Connection, error) {
	if c = cmp.Or(c.own, c); c.Fake() {
		return nil, fmt.Errorf("cannot act as %q: the engine was given clients, not a config", user)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if as := c.users[user].Value(); as != nil {
		return as, nil
	}
	config := rest.CopyConfig(c.config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user}
	as, err := connect(config, c.Kinds, c.Log)
	if err != nil {
		return nil, err
	}
	as.Leader, as.Spill, as.own = c.Leader, c.Spill, c
	maps.DeleteFunc(c.users, func(_ string, p weak.Pointer[Connection]) bool { return p.Value() == nil })
	c.users[user] = weak.Make(as)
	return as, nil
}

// Isolated returns a new connection that impersonates a user who is not trusted. It has limits of its own, and shares only
// this one's discovery, leadership and spill file.
func (c *Connection) Isolated(user string, requests flowcontrol.RateLimiter, limits cache.Limits) (*Connection, error) {
	if c.Fake() {
		return nil, fmt.Errorf("cannot act as %q: the engine was given clients, not a config", user)
	}
	config := rest.CopyConfig(c.config)
	config.Impersonate, config.RateLimiter = rest.ImpersonationConfig{UserName: user}, requests
	isolated, err := connect(config, c.Kinds.Limited(requests.Wait), c.Log)
	if err == nil {
		isolated.Leader, isolated.Spill, isolated.Limits = c.Leader, c.Spill, limits
	}
	return isolated, err
}

// Denied returns those of the grants that the connection's user lacks.
func (c *Connection) Denied(ctx context.Context, grants []access.Grant) ([]access.Grant, error) {
	return access.Denied(ctx, c.config, grants)
}

// related returns the connections that one handler may use beside this one: the process's own, or else those made from it.
func (c *Connection) related() (all []*Connection) {
	if c.own != nil {
		return []*Connection{c.own}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.users {
		if as := p.Value(); as != nil {
			all = append(all, as)
		}
	}
	return all
}

// Wait blocks until the informers of this connection and its related ones have stopped. All must have been released.
func (c *Connection) Wait() {
	for _, each := range append(c.related(), c) {
		each.Pool.Wait()
	}
}

// body turns JSON into what the dynamic client's Create takes.
func (c *Connection) body(data []byte) (*unstructured.Unstructured, error) {
	if !c.Fake() {
		return rawjson.Object(data)
	}
	obj := &unstructured.Unstructured{}
	return obj, json.Unmarshal(data, &obj.Object)
}
