//go:build watchwright_no_scheme

package engine

import (
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/watchwright/watchwright/internal/kinds"
)

// Clients are client-go's fakes, or anything else that behaves like a cluster. Any of client-go's discovery clients
// can be assigned to Discovery.
type Clients struct {
	Dynamic   dynamic.Interface
	Metadata  metadata.Interface
	Discovery kinds.Discovery
}
