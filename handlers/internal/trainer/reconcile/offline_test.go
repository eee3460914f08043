package reconcile_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/watchwright/watchwright/handlers/trainjob"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestRender(t *testing.T) {
	for policy, want := range map[string]string{
		"mlPolicy: {torch: {}}":                               "j-runtime-snapshot j",
		"mlPolicy: {mpi: {}}":                                 "j-runtime-snapshot j-mpi-ssh-auth j-mpi-hostfile j",
		"mlPolicy: {flux: {}}, podGroupPolicy: {volcano: {}}": "j-runtime-snapshot j-flux-entrypoint j-flux-curve j j",
	} {
		objects, err := trainjob.Render([]byte(jobYAML("j", onOwn)), []byte("# A comment.\n"+runtimeYAML(policy)), nil)
		cluster.Must(t, err)
		var names []string
		for _, object := range objects {
			var head struct {
				Kind     string
				Metadata struct{ Name string }
			}
			cluster.Must(t, json.Unmarshal(object, &head))
			names = append(names, head.Metadata.Name)
			var secret corev1.Secret
			if head.Kind == "Secret" {
				cluster.Must(t, json.Unmarshal(object, &secret))
			}
			for key, value := range secret.Data {
				if string(value) != "generated in the cluster" {
					t.Errorf("%s of %s is not a placeholder", key, secret.Name)
				}
			}
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s: got %s, want %s", policy, got, want)
		}
	}
}

func TestRenderSaysWhatIsWrong(t *testing.T) {
	job, runtime := jobYAML("j", onOwn), runtimeYAML("mlPolicy: {torch: {}}")
	for _, test := range []struct{ job, runtime, config, want string }{
		{runtime, job, "", `reading the TrainJob: found kind "TrainingRuntime"`},
		{job, runtime + "\n" + runtime, "", "reading the runtime: found 2 documents"},
		{"", runtime, "", "found 0 documents"},
		{jobYAML("j", onTorch), runtime, "", `names ClusterTrainingRuntime "torch-distributed"`},
		{jobYAML("j", onOwn+", trainer: {numNodes: two}"), runtime, "", "/spec/trainer/numNodes"},
		{jobYAML("j", onOwn+", trainer: {env: [{name: PET_NNODES}]}"), runtime, "", "spec.trainer.env[0]"},
		{job, runtime, `{"ExactCounts": true}`, `config.ExactCounts: unknown field; did you mean "exactCounts"?`},
		{job, runtime, `{"exactCount": true}`, `config.exactCount: unknown field`},
		{job, runtime, `{"sshKeyMode": "0044"}`, "sshKeyMode"},
		{job, runtime, `{"diagnoseAfterSeconds": -1}`, "diagnoseAfterSeconds: Invalid value: -1"},
		{job, runtime, `{"featureGates": {"OptimizationJob": true}}`, `config.featureGates.OptimizationJob: unknown field`},
		{job, runtime, `{"statusServerURL": "http://status"}`, "must be an https URL"},
		{job, runtime, `{"statusServerAddress": "10443"}`, "must be host:port"},
		{job, runtime, `{"statusServerSecret": "cert"}`, "must be namespace/name"},
		{job, runtime, `{"ttlSecondsAfterFinished": -1}`, "must not be negative"},
	} {
		if _, err := trainjob.Render([]byte(test.job), []byte(test.runtime), json.RawMessage(test.config)); !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

func TestASnapshotHoldsAnyText(t *testing.T) {
	for _, quoted := range []string{`"no"`, `"  two\n lines\n"`, `"\x7f\u0085\e[0m"`, `"*a &b 😀"`} {
		objects, err := trainjob.Render([]byte(jobYAML("j", onOwn)), []byte(strings.Replace(runtimeYAML("mlPolicy: {}"), "first", quoted, 1)), nil)
		cluster.Must(t, err)
		var snapshot corev1.ConfigMap
		cluster.Must(t, json.Unmarshal(objects[0], &snapshot))
		again, err := trainjob.Render([]byte(jobYAML("j", onOwn)), []byte(snapshot.Data["runtime"]), nil)
		cluster.Must(t, err)
		if string(again[1]) != string(objects[1]) {
			t.Errorf("with the image %s, the snapshot renders %s", quoted, again[1])
		}
	}
}
