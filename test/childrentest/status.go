package childrentest

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

// SetStatus takes a merge patch of the status as YAML.
func (r *Scenario) SetStatus(what, status string) {
	r.T.Helper()
	client, name := r.Locate(what)
	_, err := client.Patch(r.T.Context(), name, types.MergePatchType, ToJSON("status: "+status), metav1.PatchOptions{}, "status")
	cluster.Must(r.T, err)
}
