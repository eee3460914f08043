package childrentest

import (
	"os/exec"

	"k8s.io/client-go/rest"

	"github.com/watchwright/watchwright/test/cluster"
)

// PrintedRoles returns an account that has just the roles that "watchwright rbac" prints for a spec file.
func (r *Scenario) PrintedRoles(file string) *rest.Config {
	r.T.Helper()
	ctx := r.T.Context()
	binary, err := cluster.Binary(ctx)
	cluster.Must(r.T, err)
	roles, err := exec.CommandContext(ctx, binary, "rbac", "--spec", file, "--namespace", r.NS, "--service-account", r.NS).Output()
	cluster.Must(r.T, err)
	r.Cluster.MustApply(r.T, r.NS, string(roles)+"\n---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: "+r.NS+"}")
	user, err := r.Cluster.ServiceAccount(ctx, r.NS, r.NS)
	cluster.Must(r.T, err)
	return user.Config
}
