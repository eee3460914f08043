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
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

// restore stops the engine, and replaces a parent and its children with copies that have new UIDs and no owner references.
func restore(r *Scenario, whats ...string) {
	r.T.Helper()
	r.Settle()
	r.Stop()
	var backup []*unstructured.Unstructured
	for _, what := range whats {
		r.Patch(what, "metadata: {ownerReferences: null}")
		backup = append(backup, r.Await(what))
		r.Patch(what, "metadata: {finalizers: null}")
	}
	for _, what := range whats {
		r.Delete(what)
	}
	r.Gone(whats...)
	for i, obj := range backup {
		obj.SetUID("")
		obj.SetResourceVersion("")
		obj.SetManagedFields(nil)
		client, _ := r.Locate(whats[i])
		_, err := client.Create(r.T.Context(), obj, metav1.CreateOptions{FieldManager: "restorer"})
		cluster.Must(r.T, err)
	}
}

// adopt runs the command through a proxy, and returns all that it printed.
func adopt(r *Scenario, through *cluster.Proxy, args ...string) (string, error) {
	r.T.Helper()
	spec, err := r.Cluster.WriteFile("spec-*.yaml", []byte(testengine.Spec(r.Spec)))
	cluster.Must(r.T, err)
	otherTeam := testengine.SpecFile(r.T, "watches: [{name: unrelated, apiVersion: v1, kind: Pod}]")
	return runCommand(r, through, append([]string{"adopt", "--spec", otherTeam, "--spec", spec}, args...)...)
}

func runCommand(r *Scenario, through *cluster.Proxy, args ...string) (string, error) {
	var out bytes.Buffer
	root := &cobra.Command{SilenceUsage: true}
	childrencmd.Add(root, Registry())
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(append(args, "--kubeconfig", through.Kubeconfig))
	err := root.ExecuteContext(r.T.Context())
	if strings.Contains(out.String(), "\nError: the search was incomplete") && !strings.Contains(out.String(), "forbidden") {
		err = nil // Other tests add and remove kinds meanwhile.
	}
	return strings.ReplaceAll(out.String(), r.NS, "NS"), err
}

func TestAdoptGivesRestoredChildrenBack(t *testing.T) {
	t.Parallel()
	r := NewKfDefScenario(t)
	r.App("app", ClusterRole, ConfigMap("default/NS", "1"), ConfigMap("near", "1"), Deployment)
	r.App("other", ConfigMap("of-other", "1"))
	r.Serve()
	r.ApplyKfDef("k", "app")
	r.ApplyKfDef("other", "other")
	r.Await("KfDef k", Available)
	r.Await("KfDef other", Available)
	r.Patch("Deployment app", "spec: {minReadySeconds: 7}")
	all := []string{"ClusterRole NS", "ConfigMap default/NS", "ConfigMap near", "Deployment app"}
	restore(r.Scenario, append([]string{"KfDef k", "KfDef other", "ConfigMap of-other"}, all...)...)
	role, near, ofOther := r.Await("ClusterRole NS"), r.Await("ConfigMap near"), r.Await("ConfigMap of-other")
	r.Start()
	r.Await("KfDef k", Is("Degraded", "ApplyFailed", "watchwright adopt"))

	admin := r.Cluster.Proxy(t, r.Cluster.Config)
	out, err := adopt(r.Scenario, admin)
	cluster.Must(t, err)
	WantText(t, out, "ConfigMap default/NS", "ConfigMap NS/near", "ConfigMap NS/of-other", "ClusterRole", "Nothing was changed")
	cluster.Must(t, Equal("writes of a listing", admin.Count(cluster.Writes), 0))
	r.Untouched(role, near)

	// The first attempt is cut off between the children and the parent.
	admin.Inject(cluster.Fault{Match: cluster.On("patch", "kfdefs"), Times: 1, Status: http.StatusForbidden})
	out, _ = adopt(r.Scenario, admin, "--apply", r.NS+"/k")
	WantText(t, out, "Adopted 0 of 4")
	out, err = adopt(r.Scenario, admin, "--apply", r.NS+"/k")
	cluster.Must(t, err)
	WantText(t, out, "ConfigMap default/NS", "ClusterRole")
	kfdef := r.Await("KfDef k", Available)
	cluster.Must(t, Equal("controlled by the parent", metav1.IsControlledBy(r.Await("ConfigMap near"), kfdef), true))
	r.Await("ClusterRole NS", NoOwner, Has(string(role.GetUID()), "metadata", "uid"))
	r.Await("Deployment app", Has("7", "spec", "minReadySeconds"))
	r.Untouched(ofOther)
	out, _ = adopt(r.Scenario, admin, r.NS+"/k")
	WantText(t, out, "No restored child waits")

	r.Delete("KfDef k")
	r.Gone(append(all, "KfDef k")...)
	r.Untouched(ofOther)
}

func TestAnOwnerReferenceBringsBackARestoredChild(t *testing.T) {
	var generated atomic.Int32
	// Like many hooks, it makes up a password if it is not shown one.
	r := NewHookScenario(t, func(c Call, _ http.ResponseWriter, _ *http.Request) string {
		password := fmt.Sprint(generated.Add(1))
		if old := c.Children["ConfigMap.v1"]["a"]; old != nil {
			password, _, _ = unstructured.NestedString(old.Object, "data", "k")
		}
		return "{children: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: '" + password + "', more: " + c.Spec("more") + "}}]}"
	})
	r.Serve(Things, ConfigMaps)
	r.Apply(Parent("Thing", "p", "{more: text}"))
	r.Await("ConfigMap a", Has("map[k:1 more:text]", "data"))
	r.Patch("ConfigMap a", "data: {theirs: stays}")
	restore(r.Scenario, "Thing p", "ConfigMap a")
	restored := r.Await("ConfigMap a")
	r.Start()
	r.Warned("p", "SyncFailed", "not made for this parent")
	r.Untouched(restored)

	thing := r.Await("Thing p")
	r.Patch("ConfigMap a", "metadata: {"+ControlledBy(thing)+"}")
	r.Await("ConfigMap a", Has(string(thing.GetUID()), "metadata", "annotations", "watchwright.dev/parent-uid"))
	r.Apply(Parent("Thing", "p", "{more: changed}"))
	r.Await("ConfigMap a", Has("map[k:1 more:changed theirs:stays]", "data"), Has(string(restored.GetUID()), "metadata", "uid"))
	r.RestsAcrossRestart()
}
