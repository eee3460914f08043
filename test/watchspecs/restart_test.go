package watchspecs_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

func TestTeamRestartsItsOwnWorkloads(t *testing.T) {
	a := newTeam(t)
	startController(a, engine.WatchSpecs{})
	awaitRecords := func(want int) {
		t.Helper()
		cluster.Eventually(t, func() error {
			list, err := a.Cluster.Kube.CoreV1().Secrets(a.NS).List(t.Context(), metav1.ListOptions{LabelSelector: "watchwright.dev/restart-record"})
			cluster.Must(t, err)
			return Equal("records", len(list.Items), want)
		})
	}
	a.original("settings", "1")
	a.Apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: app, annotations: {configmap.reloader.stakater.com/reload: settings}},
  spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}`)
	a.install("restarts", `
watches: [{name: apps, apiVersion: apps/v1, kind: Deployment, namespaces: [NS], handlers: [restart]}]
handlers: [{name: restart, config: {delay: 10ms}}]
`)
	awaitRecords(1)
	a.original("settings", "2")
	restarted := a.Await("Deployment app", Has("2", "metadata", "generation"))

	a.Delete("WatchSpec restarts")
	a.Gone("WatchSpec restarts")
	awaitRecords(0)
	a.Untouched(restarted)
}
