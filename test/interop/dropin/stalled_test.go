//go:build interop

package dropin

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestTheManualsScriptClearsStalled(t *testing.T) {
	ours, ns := startWatchwright(t), c.Namespace(t)
	for name, suspend := range map[string]string{"only": "false", "second": "true"} {
		// A ConfigMap with the hostfile's name stalls an MPI job.
		c.MustApply(t, ns, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"-mpi-hostfile}}")
		j := submit(t, ns, name, "runtimeRef: "+stockMPI+", suspend: "+suspend)
		j.waitCondition("Stalled", metav1.ConditionTrue)
	}
	cluster.Must(t, ours.Stop())

	page, err := os.ReadFile(cluster.Path("docs", "trainer-migration.md"))
	cluster.Must(t, err)
	script := regexp.MustCompile("(?s)Remove the `Stalled` conditions.*?```sh\n(.*?)```").FindSubmatch(page)
	if script == nil {
		t.Fatal("the manual does not say how to remove Stalled")
	}
	kubectl, err := cluster.Program(t.Context(), "kubectl")
	cluster.Must(t, err)
	cmd := exec.CommandContext(t.Context(), "sh", "-e", "-c", string(script[1]))
	cmd.Env = []string{"PATH=" + filepath.Dir(kubectl), "KUBECONFIG=" + c.Kubeconfig, "HOME=" + t.TempDir()}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	got := map[string]string{}
	for _, obj := range list(t, job{t, ns, ""}.trainJobs()) {
		got[obj.GetName()] = cluster.Conditions(&obj)
	}
	equal(t, "conditions", map[string]string{"only": "", "second": "Suspended=True"}, got)
}
