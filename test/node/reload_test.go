//go:build node

package node

import (
	"fmt"
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

const widgetRBAC = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: widgets}
rules: [{apiGroups: [example.com], resources: [widgets], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: widgets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: widgets}
subjects: [{kind: ServiceAccount, name: watchwright, namespace: kubeflow-system}]
`

func TestSpecEditsNeedNoRestart(t *testing.T) {
	deployTrainer(t, "overlays/trainer")
	ns, pods := n.Namespace(t), n.Pods(t, trainerNamespace, controllerPods)
	appendToSpec := func(text string) {
		configMaps := n.Kube.CoreV1().ConfigMaps(trainerNamespace)
		spec, err := configMaps.Get(t.Context(), "watchwright-spec", metav1.GetOptions{})
		cluster.Must(t, err)
		spec.Data["spec.yaml"] += text
		_, err = configMaps.Update(t.Context(), spec, metav1.UpdateOptions{})
		cluster.Must(t, err)
	}
	checkWidgetIsHandled := func(name string) {
		n.MustApply(t, ns, "{apiVersion: example.com/v1, kind: Widget, metadata: {name: "+name+"}}")
		line := fmt.Sprintf(`"kind":"Widget","namespace":%q,"name":%q,"exists":true`, ns, name)
		n.Eventually(t, func() error {
			if !strings.Contains(n.Log(t, leader(t)), line) {
				return fmt.Errorf("the leader has not logged %s", line)
			}
			return nil
		})
	}

	t.Log("adding a kind")
	cluster.Must(t, n.ApplyFiles(t.Context(), "", cluster.Path("examples", "new-crd", "crd.yaml")))
	n.MustApply(t, "", widgetRBAC)
	t.Cleanup(func() {
		n.Kubectl(t, "delete", "crd/widgets.example.com", "clusterrole/widgets", "clusterrolebinding/widgets")
	})
	watch, err := os.ReadFile(cluster.Path("examples", "new-crd", "watch-widgets.yaml"))
	cluster.Must(t, err)
	appendToSpec(string(watch))
	for _, pod := range pods {
		waitForMetric(t, pod, 1, "watchwright_watch_state", "watch", "widgets", "state", "Synced")
	}
	checkWidgetIsHandled("first")

	t.Log("breaking the spec")
	appendToSpec("    labelSelectr: tier=gold\n")
	for _, pod := range pods {
		waitForMetric(t, pod, 0, "watchwright_reload_success")
	}
	checkWidgetIsHandled("second")
	n.MustApply(t, ns, suspendedJob("after"))
	waitReconciled(t, ns, "after")
	// This is the manual's way to check an edit. It needs the program on the image's PATH.
	out, _ := n.Run("kubectl", "-n", trainerNamespace, "exec", "deploy/watchwright", "--", "watchwright", "status")
	if !strings.Contains(out, "labelSelectr") {
		t.Errorf("watchwright status does not name the mistake:\n%s", out)
	}
	checkNeverRestarted(t, pods)
}
