package reconcile_test

import (
	"encoding/json"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/handlers/internal/trainer/api"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestACommandReachesTheJobSetUnchanged(t *testing.T) {
	r := newTrainerEngine(t)
	jobs, err := cluster.Decode("---\n" + jobYAML("j", onTorch+`, trainer: {command: ["a\u0085b\u0092\u007f\uffff"]}`))
	cluster.Must(t, err)
	_, err = r.client(api.TrainJobKind).Create(t.Context(), jobs[0], metav1.CreateOptions{})
	cluster.Must(t, err)
	stored, err := json.Marshal(r.jobSet("j"))
	cluster.Must(t, err)
	if !strings.Contains(string(stored), "a\u0085b\u0092\u007f\uffff") {
		t.Errorf("the command is not in %q", stored)
	}
}
