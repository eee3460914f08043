//go:build node

package node

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/install"
)

const trainerName = "kubeflow-trainer-controller-manager"

// The job runs until the test creates a file in its Pod.
var runningJob = `
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: running}
spec:
  runtimeRef: {name: torch-distributed}
  trainer: {image: "` + Busybox.Name + `", numNodes: 1, command: [sh, -c, "until [ -e /done ]; do sleep 2; done"]}
`

func TestMigrationAndBack(t *testing.T) {
	program, err := cluster.Program(t.Context(), "trainer-controller-manager")
	cluster.Must(t, err)
	n.Import(t, Image{
		Name: "images.test/kubeflow/trainer/trainer-controller-manager:v2.4.0", User: "65532",
		Fill: func(tree *Tree) { tree.Copy("/manager", program) },
	})
	sh := install.NewShell(t, n.Cluster)
	sh.Run(t, "sed -i 's/registry: ghcr.io/registry: images.test/' trainer-chart/values.yaml")
	follow := func(section string) {
		t.Helper()
		sh.Run(t, install.Commands(t, section, install.WithHelm, install.TrainerFromHelm))
	}
	t.Cleanup(func() {
		sh.Run(t, "helm -n kubeflow-system uninstall watchwright kubeflow-trainer --ignore-not-found; kubectl delete namespace kubeflow-system --ignore-not-found")
		cluster.Must(t, n.SyncWebhooks(context.Background()))
	})
	n.ReportOnFailure(t, trainerNamespace)
	ns := n.Namespace(t)
	// serves checks that the controller whose Pods have this prefix leads, admits and reconciles.
	serves := func(prefix, job string) {
		t.Helper()
		n.Eventually(t, func() error {
			lease, err := n.Kube.CoordinationV1().Leases(trainerNamespace).Get(t.Context(), "trainer.kubeflow.org", metav1.GetOptions{})
			if err == nil && (lease.Spec.HolderIdentity == nil || !strings.HasPrefix(*lease.Spec.HolderIdentity, prefix)) {
				err = fmt.Errorf("%s does not hold the Lease: %v", prefix, &lease.Spec)
			}
			return err
		})
		waitForDenial(t, ns)
		n.MustApply(t, ns, suspendedJob(job))
		waitReconciled(t, ns, job)
	}
	// scrape does what Trainer's ServiceMonitor does, through the Service.
	scrape := func(want string) {
		t.Helper()
		service, err := n.Kube.CoreV1().Services(trainerNamespace).Get(t.Context(), trainerName, metav1.GetOptions{})
		cluster.Must(t, err)
		if status, body := scrapeTLS(t, service.Spec.ClusterIP, trainerNamespace, trainerName, "kubeflow-trainer-webhook-cert", ""); status != 200 || !strings.Contains(body, want) {
			t.Errorf("monitoring-port answered %d, without %s: %.200s", status, want, body)
		}
	}

	sh.ApplyTrainer(t, install.TrainerFromHelm)
	n.Kubectl(t, "-n", trainerNamespace, "rollout", "status", "deployment/"+trainerName)
	serves(trainerName, "before")
	scrape("controller_runtime_reconcile_total")
	n.MustApply(t, ns, runningJob)
	var running []corev1.Pod
	n.Eventually(t, func() error {
		if running = n.Pods(t, ns, ""); !slices.ContainsFunc(running, func(p corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning }) {
			return errors.New("the job is not running yet")
		}
		return nil
	})
	jobSet := func() string {
		return n.Kubectl(t, "-n", ns, "get", "jobset", "running", "-o", "jsonpath={.metadata.uid} {.metadata.generation}")
	}
	before := jobSet()

	follow("Migrating")
	serves("watchwright-trainer", "migrated")
	// Trainer's next upgrade must undo nothing.
	sh.ApplyTrainer(t, install.TrainerFromHelm)
	serves("watchwright-trainer", "upgraded")
	scrape("watchwright_leader")
	checkNeverRestarted(t, running)

	follow("Going back")
	serves(trainerName, "back")
	checkNeverRestarted(t, running)
	if after := jobSet(); after != before {
		t.Errorf("the JobSet's UID and generation went from %s to %s", before, after)
	}
	n.Kubectl(t, "-n", ns, "exec", running[0].Name, "--", "touch", "/done")
	waitForCondition(t, ns, "running", "Complete=True")
}

// scrapeTLS gets the metrics at port 8443 of an IP. It trusts the CA in a Secret, and expects a Service's name.
func scrapeTLS(t *testing.T, ip, namespace, service, secretName, token string) (status int, body string) {
	t.Helper()
	secret, err := n.Kube.CoreV1().Secrets(namespace).Get(t.Context(), secretName, metav1.GetOptions{})
	cluster.Must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: service + "." + namespace + ".svc"}
	config.RootCAs.AppendCertsFromPEM(secret.Data["ca.crt"])
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+ip+":8443/metrics", nil)
	cluster.Must(t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
	}
	reply, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(req)
	cluster.Must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	cluster.Must(t, err)
	return reply.StatusCode, string(text)
}
