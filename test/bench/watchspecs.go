package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/watchwright/watchwright/test/cluster"
)

const objectsPerTeam = 10

var watchSpecs = schema.GroupVersionResource{Group: "watchwright.dev", Version: "v1alpha1", Resource: "watchspecs"}

// teamSpec takes a namespace and a version. No two teams have the same expressions.
const teamSpec = `
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
metadata: {name: copier}
serviceAccountName: automations
watches:
  - {name: originals, apiVersion: v1, kind: ConfigMap, namespaces: [%[1]s], labelSelector: copy, handlers: [copy]}
handlers:
  - name: copy
    type: template
    config:
      children:
        copy:
          when: object.data.?owner.orValue("") != "not %[1]s"
          object:
            apiVersion: v1
            kind: ConfigMap
            metadata: {name: '${object.metadata.name + "-%[1]s"}'}
            data: {text: '${object.data.text.upperAscii() + " %[1]s %[2]d"}'}
`

// teamsRun is what one process costs for a number of teams. An edit's figures are means over several teams.
type teamsRun struct{ peak, cpu, atRest, restCPU, editCPU, editRequests float64 }

func teams(ctx context.Context, s *server, set settings) (report, error) {
	if err := s.ApplyFiles(ctx, "", cluster.Path("deploy", "crds", "watchspecs.yaml")); err != nil {
		return report{}, err
	}
	sizes := []int{max(set.size(20), 2), max(set.size(200), 4)}
	var runs []teamsRun
	for i, n := range sizes {
		first := i * sizes[0]
		if err := inParallel(ctx, n-first, func(ctx context.Context, i int) error { return s.addTeam(ctx, teamName(first+i)) }); err != nil {
			return report{}, err
		}
		run, err := s.runTeams(ctx, n, sizes[0], i+1)
		if err != nil {
			return report{}, err
		}
		runs = append(runs, run)
	}
	of := func(figure func(teamsRun) float64) []float64 { return pick(runs, figure) }
	return report{
		work:    fmt.Sprintf("Teams with a WatchSpec and %d objects each, every one of which gets a child. One run of each size, with the program's own GOGC of 25.", objectsPerTeam),
		columns: []string{grouped(sizes[0]) + " teams", grouped(sizes[1]) + " teams"},
		rows: []row{
			{"Peak memory", mebibytes, of(func(r teamsRun) float64 { return r.peak })},
			{"CPU until all are Ready", seconds, of(func(r teamsRun) float64 { return r.cpu })},
			{fmt.Sprintf("Requests in %.0f seconds at rest, other than watches", restPeriod.Seconds()), number, of(func(r teamsRun) float64 { return r.atRest })},
			{"CPU in that time", milliseconds, of(func(r teamsRun) float64 { return r.restCPU })},
			{"CPU for one team's edit, which changes all its children", milliseconds, of(func(r teamsRun) float64 { return r.editCPU })},
			{"Requests for that edit", number, of(func(r teamsRun) float64 { return r.editRequests })},
		},
	}, nil
}

func (s *server) addTeam(ctx context.Context, namespace string) error {
	if err := s.createNamespace(ctx, namespace); err != nil {
		return err
	}
	role := cluster.Rule("", "configmaps", "get", "list", "watch", "create", "patch", "delete")
	if _, err := s.Kube.CoreV1().ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "automations"}}, metav1.CreateOptions{}); err != nil {
		return err
	}
	account, err := s.ServiceAccount(ctx, namespace, "automations")
	if err == nil {
		err = account.Grant(ctx, namespace, role, cluster.Rule("", "configmaps/finalizers", "update"), cluster.Rule("", "events", "create", "patch"))
	}
	for i := 0; i < objectsPerTeam && err == nil; i++ {
		_, err = s.Kube.CoreV1().ConfigMaps(namespace).Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("original-", i), Labels: map[string]string{"copy": "true"}},
			Data:       map[string]string{"text": fmt.Sprint("setting ", i)},
		}, metav1.CreateOptions{})
	}
	return errors.Join(err, s.applyTeamSpec(ctx, namespace, 0))
}

func (s *server) applyTeamSpec(ctx context.Context, namespace string, version int) error {
	body, err := yaml.YAMLToJSON(fmt.Appendf(nil, teamSpec, namespace, version))
	if err == nil {
		_, err = s.Dynamic.Resource(watchSpecs).Namespace(namespace).Patch(ctx, "copier", types.ApplyYAMLPatchType, body, metav1.PatchOptions{FieldManager: "bench"})
	}
	return err
}

// runTeams starts the program on n teams, and then gives the first few a new version.
func (s *server) runTeams(ctx context.Context, n, edits, version int) (run teamsRun, err error) {
	// With no peer to match, the program keeps its own setting for the garbage collector.
	w, err := s.StartWatchwright(ctx, cluster.WatchwrightOptions{Args: []string{"--watch-specs"}, Env: []string{"GOGC="}})
	if err != nil {
		return run, err
	}
	defer w.Kill()
	// cost returns the process's CPU time, and the requests other than watches, from now until it rests after act.
	cost := func(act func() error) (float64, requests, error) {
		before, beforeErr := s.requests(ctx)
		began, _ := cpuTime(w.Process)
		if err := errors.Join(beforeErr, act()); err != nil {
			return 0, nil, err
		}
		after, err := s.requests(ctx)
		ended, cpuErr := cpuTime(w.Process)
		return (ended - began).Seconds(), after.since(before).about("watchspecs", "configmaps", "events", "selfsubjectaccessreviews"), errors.Join(err, cpuErr)
	}
	for i := range n {
		if err := s.awaitTeam(ctx, teamName(i)); err != nil {
			return run, err
		}
	}
	if err := s.waitForCount(ctx, w.Process, "configmaps", 2*n*objectsPerTeam); err != nil {
		return run, err
	}
	cpu, cpuErr := cpuTime(w.Process)
	// The last change to a status's counts may still be on its way.
	err = sleep(ctx, restPeriod)
	restCPU, atRest, restErr := cost(func() error { return sleep(ctx, restPeriod) })
	editCPU, editing, editErr := cost(func() (err error) {
		for i := 0; i < edits && err == nil; i++ {
			err = errors.Join(s.applyTeamSpec(ctx, teamName(i), version), s.awaitTeam(ctx, teamName(i)))
		}
		return err
	})
	peak, anonymous, memoryErr := memoryOf(w.Process)
	log.Printf("%d teams: anonymous %s; at rest %v; for %d edits %v", n, mebibytes(anonymous), atRest, edits, editing)
	// The benchmark itself applies each edit, and polls the status.
	sent := editing.writes() - editing["APPLY watchspecs"] + editing.reads() - editing["GET watchspecs"]
	return teamsRun{peak, cpu.Seconds(), float64(atRest.reads() + atRest.writes()), restCPU, editCPU / float64(edits), float64(sent) / float64(edits)},
		errors.Join(cpuErr, err, restErr, editErr, memoryErr)
}

func (s *server) awaitTeam(ctx context.Context, namespace string) error {
	return cluster.Poll(ctx, 5*time.Minute, func() error {
		spec, err := s.Dynamic.Resource(watchSpecs).Namespace(namespace).Get(ctx, "copier", metav1.GetOptions{})
		if err != nil {
			return err
		}
		conditions, _, _ := unstructured.NestedSlice(spec.Object, "status", "conditions")
		for _, c := range conditions {
			if c, _ := c.(map[string]any); c["type"] == "Ready" && c["status"] == "True" && c["observedGeneration"] == spec.GetGeneration() {
				return nil
			}
		}
		return fmt.Errorf("%s is not ready: %v", namespace, conditions)
	})
}
