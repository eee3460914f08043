//go:build !watchwright_no_scheme

package engine

import (
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
)

// Clients are client-go's fakes, or anything else that behaves like a cluster.
//
// The type of Discovery is the engine's only link to client-go's scheme of all built-in kinds. The build tag
// watchwright_no_scheme narrows it to the two methods that the engine calls, which makes a program much smaller.
type Clients struct {
	Dynamic   dynamic.Interface
	Metadata  metadata.Interface
	Discovery discovery.DiscoveryInterface
}
