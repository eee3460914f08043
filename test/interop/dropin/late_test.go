//go:build interop

package dropin

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

func (j job) waitEvent(reason, text string) {
	j.t.Helper()
	cluster.Eventually(j.t, func() error {
		events, err := c.Kube.CoreV1().Events(j.namespace).List(j.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.kind=TrainJob,involvedObject.name=" + j.name})
		cluster.Must(j.t, err)
		for _, e := range events.Items {
			if e.Type == corev1.EventTypeWarning && e.Reason == reason && strings.Contains(e.Message, text) {
				return nil
			}
		}
		return fmt.Errorf("no Event %s with %q in %v", reason, text, events.Items)
	})
}

// explain runs the command as a user who can only list, and returns its output.
func (j job) explain(user *cluster.User) string {
	j.t.Helper()
	binary, err := cluster.Binary(j.t.Context())
	cluster.Must(j.t, err)
	cmd := exec.CommandContext(j.t.Context(), binary, "trainjob", "explain", j.name, "-n", j.namespace)
	cmd.Env = []string{"KUBECONFIG=" + user.Kubeconfig}
	out, err := cmd.CombinedOutput()
	if err != nil {
		j.t.Fatalf("explain: %v: %s", err, out)
	}
	return strings.TrimSpace(string(out))
}

// The causes that need a scheduler or a kubelet are in test/node.
func TestAJobSaysWhyItIsNotRunning(t *testing.T) {
	ours := startWatchwright(t)
	user, err := c.NewUser(t.Context(), cluster.Rule("trainer.kubeflow.org", "trainjobs", "list"), cluster.Rule("jobset.x-k8s.io", "jobsets", "list"),
		cluster.Rule("batch", "jobs", "list"), cluster.Rule("", "pods", "list"), cluster.Rule("", "events", "list"))
	cluster.Must(t, err)

	limited, restricted, plain := c.Namespace(t), c.Namespace(t), c.Namespace(t)
	c.MustApply(t, limited, "---\n{apiVersion: v1, kind: ResourceQuota, metadata: {name: gpus}, spec: {hard: {requests.nvidia.com/gpu: 4}}}")
	// The API server enforces a quota once this status is there, which the quota controller would write.
	_, err = c.Kube.CoreV1().ResourceQuotas(limited).Patch(t.Context(), "gpus", types.MergePatchType,
		[]byte(`{"status": {"hard": {"requests.nvidia.com/gpu": "4"}, "used": {"requests.nvidia.com/gpu": "0"}}}`), metav1.PatchOptions{}, "status")
	cluster.Must(t, err)
	c.MustApply(t, "", "---\n{apiVersion: v1, kind: Namespace, metadata: {name: "+restricted+", labels: {pod-security.kubernetes.io/enforce: restricted}}}")

	const onTorch = "runtimeRef: " + torch
	healthy := submit(t, c.Namespace(t), "healthy", onTorch)
	cases := []struct {
		job                     job
		stalled, reason, clause string
	}{
		{submit(t, limited, "quota", onTorch+", trainer: {resourcesPerNode: {limits: {nvidia.com/gpu: 8}}}"), "", "FailedCreate", "exceeded quota: gpus"},
		{submit(t, restricted, "security", onTorch), "", "FailedCreate", "violates PodSecurity"},
		{
			submit(t, plain, "no-limit", onTorch+", trainer: {resourcesPerNode: {requests: {nvidia.com/gpu: 1}}}"),
			"resources.limits[nvidia.com/gpu]", "JobCreationFailed", "Limit must be set",
		},
		{
			submit(t, plain, "no-volume", onTorch+`, runtimePatches: [{manager: a.b/c, trainingRuntimeSpec: {template: {spec: {replicatedJobs: [{name: node,
				template: {spec: {template: {spec: {containers: [{name: node, volumeMounts: [{name: data, mountPath: /data}]}]}}}}}]}}}}]`),
			"volumeMounts[/data]", "JobCreationFailed", `Not found: "data"`,
		},
	}
	setPhase(t, healthy.waitPods("node", 1)[0], corev1.PodRunning)

	for _, test := range cases {
		j := test.job
		j.waitEvent(test.reason, test.clause)
		await(j, j.trainJobs(), func(got trainJob) error {
			if conditions := fmt.Sprint(got.Status.Conditions); !strings.Contains(conditions, test.stalled) || test.stalled == "" && conditions != "[]" {
				return fmt.Errorf("%s has the conditions %s", j.name, conditions)
			}
			return nil
		})
		out := j.explain(user)
		t.Log("\n" + out)
		want := test.clause
		if test.stalled != "" {
			want = test.stalled
		}
		if _, last, _ := strings.Cut(out, "\nWaiting for: "); !strings.Contains(last, want) {
			t.Errorf("explain does not end with %q", want)
		}
	}
	if out := healthy.explain(user); !strings.Contains(out, "      Pod healthy-node-0-0-") || !strings.HasSuffix(out, "Waiting for: nothing: its Pods are ready") {
		t.Errorf("for a healthy job, explain prints:\n%s", out)
	}
	equal(t, "watches of Jobs, Pods and Events", nil, ours.proxy.Requests(func(r cluster.Request) bool {
		return r.Verb == "watch" && (r.Resource == "jobs" || r.Resource == "pods" || r.Resource == "events")
	}))
}
