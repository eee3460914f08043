//go:build node

package node

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/watchwright/watchwright/test/cluster"
)

var curlImage = Image{Name: "images.test/curl:1", Fill: func(t *Tree) {
	t.Busybox()
	t.Programs("/usr/bin/curl")
}}

// reportProgress is the script in docs/trainer.md.
const reportProgress = `curl --fail --retry 10 --retry-all-errors --cacert "$KUBEFLOW_TRAINER_SERVER_CA_CERT" "$KUBEFLOW_TRAINER_SERVER_URL" ` +
	`-H "Authorization: Bearer $(cat "$KUBEFLOW_TRAINER_SERVER_TOKEN")" ` +
	`-d '{"trainerStatus": {"lastUpdatedTime": "2026-01-01T00:00:00Z", "progressPercentage": 40}}'`

// The causes that need neither a scheduler nor a kubelet are in test/interop/dropin.
func TestTrainJobsReportProgressAndWhyTheyDoNotRun(t *testing.T) {
	n.Import(t, curlImage)
	deployTrainer(t, "overlays/trainer-status")
	ns := n.Namespace(t)
	submit := func(name, trainer, more string) {
		n.MustApply(t, ns, fmt.Sprintf("---\n{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: %s}, "+
			"spec: {runtimeRef: {name: torch-distributed}, trainer: {%s}, %s}}", name, trainer, more))
	}
	busybox := fmt.Sprintf("image: %q, ", Busybox.Name)
	submit("progress", fmt.Sprintf("image: %q, command: [sh, -c, %q]", curlImage.Name, reportProgress), "")

	causes := []struct{ name, trainer, more, reason, clause string }{
		{"unschedulable", busybox + "resourcesPerNode: {limits: {nvidia.com/gpu: 1}}", "", "Unschedulable", "Insufficient nvidia.com/gpu"},
		// Nothing listens on this port of the node.
		{"image", "image: 'localhost:1/missing:test'", "", "ImagePull", "localhost:1/missing:test"},
		{"secret", busybox + "env: [{name: A, valueFrom: {secretKeyRef: {name: absent, key: a}}}]", "", "CreateContainerConfigError", `secret "absent" not found`},
		{"volume", busybox, `runtimePatches: [{manager: a.b/c, trainingRuntimeSpec: {template: {spec: {replicatedJobs: [{name: node, template: {spec: {template: {spec: {
			volumes: [{name: data, secret: {secretName: absent}}], containers: [{name: node, volumeMounts: [{name: data, mountPath: /data}]}]}}}}}]}}}}]`,
			"FailedMount", `secret "absent" not found`},
		{"claim", busybox, `runtimePatches: [{manager: a.b/c, trainingRuntimeSpec: {template: {spec: {replicatedJobs: [{name: node, template: {spec: {template: {spec: {
			volumes: [{name: data, persistentVolumeClaim: {claimName: absent}}], containers: [{name: node, volumeMounts: [{name: data, mountPath: /data}]}]}}}}}]}}}}]`,
			"Unschedulable", `persistentvolumeclaim "absent" not found`},
		{"memory", busybox + "command: [dd, if=/dev/zero, of=/dev/null, bs=256M, count=1], resourcesPerNode: {limits: {memory: 64Mi}}", "", "OOMKilled", "too much memory"},
	}
	for _, cause := range causes {
		submit(cause.name, cause.trainer, cause.more)
	}
	for _, cause := range causes {
		n.Eventually(t, func() error {
			events, err := n.Kube.CoreV1().Events(ns).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.kind=TrainJob,involvedObject.name=" + cause.name})
			if err != nil {
				return err
			}
			for _, e := range events.Items {
				if strings.Contains(e.Reason, cause.reason) && strings.Contains(e.Message, cause.clause) {
					t.Logf("%s: %s", e.Reason, e.Message)
					return nil
				}
			}
			return fmt.Errorf("TrainJob %s has no Event %s with %q: %v", cause.name, cause.reason, cause.clause, events.Items)
		})
	}

	waitForCondition(t, ns, "progress", "Complete=True")
	job, err := n.Client(t, "trainer.kubeflow.org/v1alpha1", "TrainJob", ns).Get(t.Context(), "progress", metav1.GetOptions{})
	cluster.Must(t, err)
	if percent, _, _ := unstructured.NestedInt64(job.Object, "status", "trainerStatus", "progressPercentage"); percent != 40 {
		t.Errorf("the job's status is %v", job.Object["status"])
	}
}
