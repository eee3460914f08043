package engine

import "k8s.io/apimachinery/pkg/types"

// Lease names the Lease that the process holds while its handlers run. It is zero without leader election.
// A factory must not call it.
func (c *Client) Lease() types.NamespacedName {
	return c.watches.Leader.Lease()
}
