package children_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/cli/childrencmd"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// restore stops the engine, and replaces a parent and its children with copies that have new UIDs and no owner references.
func (r *rig) restore(whats ...string) {
	r.t.Helper()
	r.settle()
	r.Stop()
	var backup []*unstructured.Unstructured
	for _, what := range whats {
		r.patch(what, "metadata: {ownerReferences: null}")
		backup = append(backup, r.await(what))
		r.patch(what, "metadata: {finalizers: null}")
	}
	for _, what := range whats {
		r.delete(what)
	}
	r.gone(whats...)
	for i, obj := range backup {
		obj.SetUID("")
		obj.SetResourceVersion("")
		obj.SetManagedFields(nil)
		client, _ := r.locate(whats[i])
		_, err := client.Create(r.t.Context(), obj, metav1.CreateOptions{FieldManager: "restorer"})
		cluster.Must(r.t, err)
	}
}

// adopt runs the command through a proxy, and returns all that it printed.
func (r *rig) adopt(through *cluster.Proxy, args ...string) (string, error) {
	r.t.Helper()
	spec, err := c.WriteFile("spec-*.yaml", []byte(testengine.Spec(r.spec)))
	cluster.Must(r.t, err)
	var out bytes.Buffer
	root := &cobra.Command{SilenceUsage: true}
	childrencmd.Add(root, registry())
	root.SetOut(&out)
	root.SetErr(&out)
	otherTeam := testengine.SpecFile(r.t, "watches: [{name: unrelated, apiVersion: v1, kind: Pod}]")
	root.SetArgs(append([]string{"adopt", "--spec", otherTeam, "--spec", spec, "--kubeconfig", through.Kubeconfig}, args...))
	err = root.ExecuteContext(r.t.Context())
	if strings.Contains(out.String(), "\nError: the search was incomplete") && !strings.Contains(out.String(), "forbidden") {
		err = nil // Other tests add and remove kinds meanwhile.
	}
	return strings.ReplaceAll(out.String(), r.ns, "NS"), err
}

func TestAdoptGivesRestoredChildrenBack(t *testing.T) {
	t.Parallel()
	r := newKfdefRig(t)
	r.app("app", clusterRole, configMap("default/NS", "1"), configMap("near", "1"), deployment)
	r.app("other", configMap("of-other", "1"))
	r.serve()
	r.kfdef("k", "app")
	r.kfdef("other", "other")
	r.await("KfDef k", available)
	r.await("KfDef other", available)
	r.patch("Deployment app", "spec: {minReadySeconds: 7}")
	all := []string{"ClusterRole NS", "ConfigMap default/NS", "ConfigMap near", "Deployment app"}
	r.restore(append([]string{"KfDef k", "KfDef other", "ConfigMap of-other"}, all...)...)
	role, near, ofOther := r.await("ClusterRole NS"), r.await("ConfigMap near"), r.await("ConfigMap of-other")
	r.start()
	r.await("KfDef k", is("Degraded", "ApplyFailed", "watchwright adopt"))

	admin := c.Proxy(t, c.Config)
	out, err := r.adopt(admin)
	cluster.Must(t, err)
	wantText(t, out, "ConfigMap default/NS", "ConfigMap NS/near", "ConfigMap NS/of-other", "ClusterRole", "Nothing was changed")
	cluster.Must(t, equal("writes of a listing", admin.Count(cluster.Writes), 0))
	r.untouched(role, near)

	// The first attempt is cut off between the children and the parent.
	admin.Inject(cluster.Fault{Match: cluster.On("patch", "kfdefs"), Times: 1, Status: http.StatusForbidden})
	out, _ = r.adopt(admin, "--apply", r.ns+"/k")
	wantText(t, out, "Adopted 0 of 4")
	out, err = r.adopt(admin, "--apply", r.ns+"/k")
	cluster.Must(t, err)
	wantText(t, out, "ConfigMap default/NS", "ClusterRole")
	kfdef := r.await("KfDef k", available)
	cluster.Must(t, equal("controlled by the parent", metav1.IsControlledBy(r.await("ConfigMap near"), kfdef), true))
	r.await("ClusterRole NS", noOwner, has(string(role.GetUID()), "metadata", "uid"))
	r.await("Deployment app", has("7", "spec", "minReadySeconds"))
	r.untouched(ofOther)
	out, _ = r.adopt(admin, r.ns+"/k")
	wantText(t, out, "No child waits")

	r.delete("KfDef k")
	r.gone(append(all, "KfDef k")...)
	r.untouched(ofOther)
}

func TestAnOwnerReferenceBringsBackARestoredChild(t *testing.T) {
	var generated atomic.Int32
	// Like many hooks, it makes up a password if it is not shown one.
	r := newHookRig(t, func(c call, _ http.ResponseWriter, _ *http.Request) string {
		password := fmt.Sprint(generated.Add(1))
		if old := c.Children["ConfigMap.v1"]["a"]; old != nil {
			password, _, _ = unstructured.NestedString(old.Object, "data", "k")
		}
		return "{children: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: '" + password + "', more: " + c.spec("more") + "}}]}"
	})
	r.serve(things, configMaps)
	r.apply(parent("Thing", "p", "{more: text}"))
	r.await("ConfigMap a", has("map[k:1 more:text]", "data"))
	r.patch("ConfigMap a", "data: {theirs: stays}")
	r.restore("Thing p", "ConfigMap a")
	restored := r.await("ConfigMap a")
	r.start()
	r.warned("p", "SyncFailed", "not made for this parent")
	r.untouched(restored)

	thing := r.await("Thing p")
	r.patch("ConfigMap a", "metadata: {"+controlledBy(thing)+"}")
	r.await("ConfigMap a", has(string(thing.GetUID()), "metadata", "annotations", "watchwright.dev/parent-uid"))
	r.apply(parent("Thing", "p", "{more: changed}"))
	r.await("ConfigMap a", has("map[k:1 more:changed theirs:stays]", "data"), has(string(restored.GetUID()), "metadata", "uid"))
	r.restsAcrossRestart()
}
