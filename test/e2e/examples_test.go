package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

func example(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(cluster.Path("examples", file))
	cluster.Must(t, err)
	return string(text)
}

func (r *recordedEngine) waitLog(p *cluster.Process, text string) {
	r.t.Helper()
	r.until("the log has "+text, func() bool { return strings.Contains(p.Log(), text) })
}

func TestExampleNewCRD(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	spec := testengine.SpecFile(t, example(t, "new-crd/spec.yaml"))
	w := c.Watchwright(t, cluster.WatchwrightOptions{Spec: spec})
	r.waitLog(w.Process, `"kind":"Namespace"`)

	file, err := os.OpenFile(spec, os.O_APPEND|os.O_WRONLY, 0)
	cluster.Must(t, err)
	_, err = file.WriteString(example(t, "new-crd/watch-widgets.yaml"))
	cluster.Must(t, err)
	cluster.Must(t, file.Close())
	r.waitLog(w.Process, "WaitingForKind")

	definition := c.MustApply(t, "", example(t, "new-crd/crd.yaml"))
	c.MustApply(t, "", example(t, "new-crd/objects.yaml"))
	const line = `{"apiVersion":"example.com/v1","kind":"Widget","namespace":"default","name":"sprocket","exists":%t}`
	contains(t, "the README", example(t, "new-crd/README.md"), fmt.Sprintf(line, true))
	r.waitLog(w.Process, fmt.Sprintf(line, true))
	r.remove(definition)
	r.waitLog(w.Process, fmt.Sprintf(line, false))
	cluster.Must(t, w.Stop())
}

func TestExampleBackfill(t *testing.T) {
	t.Parallel()
	r := newRecordedEngineIn(t, "backfill-example", c.Config)
	manager, err := c.StartControllerManager(t.Context(), "deployment", "replicaset")
	cluster.Must(t, err)
	manager.EndWith(t)
	stranger := r.apply(example(t, "backfill/objects.yaml"))
	count := func(apiVersion, kind, selector string) int {
		list, err := c.Client(t, apiVersion, kind, r.ns).List(t.Context(), metav1.ListOptions{LabelSelector: selector})
		cluster.Must(t, err)
		return len(list.Items)
	}
	r.until("the Deployment has its Pods", func() bool { return count("v1", "Pod", "app=web") == 2 })

	w := r.startBinary(example(t, "backfill/spec.yaml"))
	waitBackfillOf(t, w)
	equal(t, "labelled ReplicaSets", count("apps/v1", "ReplicaSet", "example.com/deployment=web"), 1)
	equal(t, "labelled Pods", count("v1", "Pod", "example.com/deployment=web"), 2)
	r.untouched(stranger)
	r.waitLog(w.Process, `"kind":"Deployment","namespace":"backfill-example","name":"web"`)
}

func TestExampleEmbed(t *testing.T) {
	t.Parallel()
	if lines := strings.Count(example(t, "embed/main.go"), "\n"); lines >= 40 {
		t.Errorf("the example has grown to %d lines", lines)
	}
	r := newRecordedEngine(t)
	program := filepath.Join(t.TempDir(), "embed")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", program, cluster.Path("examples", "embed")).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	colours := r.apply(example(t, "embed/objects.yaml"))
	p, err := c.StartProcess(t.Context(), cluster.Command{
		Program: program, Env: []string{"KUBECONFIG=" + r.proxy.Kubeconfig},
		Args: []string{"run", "--spec", cluster.Path("examples", "embed", "spec.yaml"), "--metrics-bind-address=0", "--health-probe-bind-address=0"},
	})
	cluster.Must(t, err)
	p.EndWith(t)
	keys := func(obj *unstructured.Unstructured) string { return r.get(obj).GetAnnotations()["example.com/keys"] }
	r.until("three keys are counted", func() bool { return keys(colours) == "3" })
	r.patch(colours, `{"data":{"snow":null}}`)
	r.until("two keys are counted", func() bool { return keys(colours) == "2" })
	cluster.Must(t, p.Stop())
	equal(t, "writes", r.proxy.Count(cluster.Writes), 2)
}
