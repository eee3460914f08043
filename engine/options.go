package engine

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/engine/internal/leader"
	"github.com/watchwright/watchwright/internal/cache"
	"github.com/watchwright/watchwright/internal/cache/store"
	"github.com/watchwright/watchwright/internal/connection"
	"github.com/watchwright/watchwright/internal/kinds"
	"github.com/watchwright/watchwright/internal/object"
	"github.com/watchwright/watchwright/internal/restjson"
	"github.com/watchwright/watchwright/internal/spillmetrics"
)

// Options configures an [Engine]. One of Config and Clients is required.
type Options struct {
	// Config reaches the cluster. A QPS of zero means no limit in the client.
	Config *rest.Config
	// Clients replace Config in tests. They support neither leader election nor [Client.As].
	Clients *Clients
	// Registry holds the types of handler that a spec may name. Default: none.
	Registry *Registry
	// SpecFile is loaded by [New] and followed by [Engine.Run]. Default: call [Engine.Load].
	SpecFile string
	// SpecPaths are spec files and directories of them, in place of SpecFile. Each file is a source with its own last
	// good version. One that is invalid does not make [New] fail, and shows in [Status].
	SpecPaths []string
	// SpecConfigMaps adds the specs in ConfigMaps as sources, once the engine runs.
	SpecConfigMaps SpecConfigMaps
	// WatchSpecs runs the WatchSpec objects in the cluster too. It needs Config. Default: they are not read.
	WatchSpecs *WatchSpecs
	// Log defaults to slog.Default().
	Log *slog.Logger
	// Metrics receives the engine's and the handlers' collectors. Default: they are not exported.
	Metrics  prometheus.Registerer
	Webhooks WebhookOptions
	// TLS has the settings that the webhooks and the handlers' own servers share, such as the minimum version. Each
	// server adds its certificate to a copy. Default: Go's settings.
	TLS *tls.Config
	// LeaderElection lets only one replica reconcile. Default: this process always does.
	LeaderElection *LeaderElection
	// Shard is this process's part of the namespaces. Default: all of them.
	Shard Shard
	// SpillDir is a directory for a file that holds cached objects, encrypted, beyond the first MiB of each cache. Default:
	// every object stays in memory.
	SpillDir string
	// SpillLimit is the most bytes that the file takes. Further objects stay in memory. Default: 4 GiB.
	SpillLimit int64
}

// Clients are client-go's fakes, or anything else that behaves like a cluster.
type Clients struct {
	Dynamic  dynamic.Interface
	Metadata metadata.Interface
	// Discovery takes any of client-go's discovery clients. Naming their interface would link every built-in kind.
	Discovery interface {
		ServerGroups() (*metav1.APIGroupList, error)
		ServerResourcesForGroupVersion(groupVersion string) (*metav1.APIResourceList, error)
	}
}

// LeaderElection names a Lease and its timing. It needs get, list, create and update on Leases.
type LeaderElection struct {
	// Namespace and Name are required. With shards, "-I-of-N" is added to the name.
	Namespace, Name string
	// Identity defaults to the host's name and a random suffix.
	Identity string
	// LeaseDuration is how long standbys wait for a silent leader. Default: 15 seconds.
	LeaseDuration time.Duration
	// RenewDeadline is how long after its last renewal a leader goes on writing. Default: 10 seconds.
	RenewDeadline time.Duration
	// RetryPeriod is the time between renewals, and between a standby's attempts. Default: 2 seconds.
	RetryPeriod time.Duration
}

// Shard is part Index of Count, counted from zero. Shard 0 also handles cluster-scoped keys.
type Shard struct {
	Index, Count int
}

func (o Options) connect(observe func(verb, code string)) (*connection.Connection, error) {
	switch c := o.Clients; {
	case (o.Config == nil) == (c == nil):
		return nil, errors.New("exactly one of Options.Config and Options.Clients is required")
	case c == nil:
		return connection.Connect(o.Config, o.Log, observe)
	case c.Dynamic == nil || c.Metadata == nil || c.Discovery == nil:
		return nil, errors.New("all of Dynamic, Metadata and Discovery are required in Options.Clients")
	default:
		return connection.New(cache.Clients{Dynamic: c.Dynamic, Metadata: c.Metadata}, kinds.NewResolver(c.Discovery), o.Log), nil
	}
}

// openSpill returns nil if there is no SpillDir.
func (o Options) openSpill() (*store.Spill, error) {
	if o.SpillDir == "" {
		return nil, nil
	}
	spill, err := store.OpenSpill(o.SpillDir, o.SpillLimit, o.Log)
	if err != nil {
		return nil, err
	}
	if err := o.Metrics.Register(&spillmetrics.Collector{Files: slices.Values([]*store.Spill{spill})}); err != nil {
		spill.Remove()
		return nil, fmt.Errorf("registering metrics: %w", err)
	}
	return spill, nil
}

func (o Options) elector() (*leader.Elector, error) {
	le := o.LeaderElection
	if le == nil {
		return leader.New(leader.Config{})
	}
	if o.Config == nil || le.Namespace == "" || le.Name == "" {
		return nil, errors.New("leader election needs Options.Config, and the Lease's namespace and name")
	}
	host, _ := os.Hostname() // The random suffix is enough without it.
	config := leader.Config{
		Namespace: le.Namespace, Name: le.Name, Shard: object.Shard(o.Shard), Log: o.Log,
		Identity:      cmp.Or(le.Identity, host+"_"+string(uuid.NewUUID())),
		LeaseDuration: cmp.Or(le.LeaseDuration, 15*time.Second),
		RenewDeadline: cmp.Or(le.RenewDeadline, 10*time.Second),
		RetryPeriod:   cmp.Or(le.RetryPeriod, 2*time.Second),
	}
	// A separate client keeps renewals out of the handlers' rate limit. Its timeout leaves time for a second try.
	leases := rest.CopyConfig(o.Config)
	leases.QPS, leases.RateLimiter, leases.Timeout = -1, nil, max(config.RenewDeadline/2, time.Second)
	var err error
	if config.Client, err = restjson.New(leases); err != nil {
		return nil, fmt.Errorf("building the Lease client: %w", err)
	}
	return leader.New(config)
}
