package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

// restPeriod is how long an idle process is watched for requests.
const restPeriod = 5 * time.Second

// recipeResources are all that the recipes read or write. The API server sends requests of its own about others.
var recipeResources = []string{"namespaces", "secrets", "configmaps", "limitranges", "resourcequotas", "rolebindings", "networkpolicies",
	"deployments", "services", "ingresses", "jobs", "pods", "webapps", "certificates", "events"}

// recipeRun is what the recipes cost for one number of team namespaces.
type recipeRun struct {
	// elapsed ends when the last child exists, and cpu when the process is idle after that.
	elapsed, cpu    float64
	peak, anonymous float64
	// spread is the time that a change takes to reach every copy of the Secret, and bare that of a merge patch to each.
	// The handler sends a server-side apply, which costs the server more: bareApply is the time of one to each.
	spread, bare, bareApply float64
	atRest, onRestart       requests
}

func recipes(ctx context.Context, s *server, set settings) (report, error) {
	if err := s.prepareRecipes(ctx); err != nil {
		return report{}, err
	}
	unrelated, teams := set.size(7_000), max(set.size(1_000), 10)
	if err := s.loadNeighbours(ctx, unrelated); err != nil {
		return report{}, err
	}
	// This gives the other recipes' objects their children, so that every run below starts from the same state.
	if _, err := s.runRecipes(ctx, 1, false); err != nil {
		return report{}, err
	}
	runs, err := takeTurns([]int{0, teams / 10, teams}, func(n int) (recipeRun, error) { return s.runRecipes(ctx, n, n == teams) })
	if err != nil {
		return report{}, err
	}
	of := func(figure func(recipeRun) float64) []float64 { return medians(runs[2:], figure) }
	columns := []string{"Watchwright, six recipes"}
	peak, anonymous := of(func(r recipeRun) float64 { return r.peak }), of(func(r recipeRun) float64 { return r.anonymous })
	if set.peers {
		reloader, err := s.runReloader(ctx)
		if err != nil {
			return report{}, err
		}
		columns, peak, anonymous = append(columns, "Reloader, one of them"), append(peak, reloader.peak), append(anonymous, reloader.anonymous)
	}
	cpu := medians(runs, func(r recipeRun) float64 { return r.cpu })
	spread, bare := of(func(r recipeRun) float64 { return r.spread }), of(func(r recipeRun) float64 { return r.bare })
	// One stray request would vanish in a median.
	most := func(count func(recipeRun) int) []float64 {
		return []float64{slices.Max(pick(runs[2], func(r recipeRun) float64 { return float64(count(r)) }))}
	}
	whole := func(n float64) string { return grouped(int(n)) }
	rows := []row{
		{"Peak memory", mebibytes, peak},
		{"Anonymous memory", mebibytes, anonymous},
		{"Time until every child exists", seconds, of(func(r recipeRun) float64 { return r.elapsed })},
		{"CPU with no team namespace", seconds, cpu[:1]},
		{"CPU with " + grouped(teams/10), seconds, cpu[1:2]},
		{"CPU with " + grouped(teams), seconds, cpu[2:]},
		{"Growth of the CPU above that with none", times, []float64{(cpu[2] - cpu[0]) / (cpu[1] - cpu[0])}},
		{"Time until a change to the source Secret is in every copy", seconds, spread},
		{"Time of a bare merge PATCH to every copy", seconds, bare},
		{"The first of those over the second", times, []float64{spread[0] / bare[0]}},
		{"Time of a bare server-side apply to every copy", seconds, of(func(r recipeRun) float64 { return r.bareApply })},
		{fmt.Sprintf("Requests in %.0f seconds at rest, other than watches", restPeriod.Seconds()), whole, most(func(r recipeRun) int { return r.atRest.reads() + r.atRest.writes() })},
		{"Requests on a restart, other than lists and watches", whole, most(func(r recipeRun) int { return r.onRestart.total("GET") + r.onRestart.writes() })},
		{"Lists on a restart, other than streamed ones", whole, most(func(r recipeRun) int { return r.onRestart.total("LIST") })},
	}
	return report{
		work: fmt.Sprintf("%s team namespaces and %d objects for each of the other recipes, beside %s ConfigMaps and Secrets of %d KiB each.",
			grouped(teams), objectsPerRecipe, grouped(unrelated), neighbourSize>>10),
		columns: columns,
		rows:    rows,
		charted: rows[:1],
	}, nil
}

func times(ratio float64) string { return fmt.Sprintf("%.2f×", ratio) }

func (s *server) startRecipes(ctx context.Context) (*cluster.Watchwright, error) {
	recipe := func(name string) string { return cluster.Path("examples", "recipes", name+".yaml") }
	options := cluster.WatchwrightOptions{Spec: recipe("copy-secret")}
	for _, name := range []string{"delete-finished", "export-conditions", "restart-on-change", "team-namespace", "webapp"} {
		options.Args = append(options.Args, "--spec="+recipe(name))
	}
	w, err := s.StartWatchwright(ctx, options)
	if err != nil {
		return nil, err
	}
	if err := w.WaitSynced(ctx); err != nil {
		w.Kill()
		return nil, err
	}
	return w, nil
}

// runRecipes starts the program on new team namespaces. Unless it is to measure everything, it stops at the CPU.
func (s *server) runRecipes(ctx context.Context, teams int, everything bool) (run recipeRun, err error) {
	if err := s.resetTeams(ctx, teams); err != nil {
		return run, err
	}
	before, err := s.requests(ctx)
	if err != nil {
		return run, err
	}
	began := time.Now()
	w, err := s.startRecipes(ctx)
	if err != nil {
		return run, err
	}
	defer w.Kill()
	if err := s.waitForTeams(ctx, w.Process, teams); err != nil {
		return run, err
	}
	run.elapsed = time.Since(began).Seconds()
	rested, err := s.waitForRest(ctx, w.Process)
	if err != nil {
		return run, err
	}
	cpu, err := cpuTime(w.Process)
	run.cpu = cpu.Seconds()
	log.Printf("%d teams: %s, CPU %s, requests %v", teams, seconds(run.elapsed), seconds(run.cpu), rested.since(before))
	if err := errors.Join(err, s.checkRecipes(ctx, w)); err != nil || !everything {
		return run, err
	}

	if run.atRest, err = s.requestsDuring(ctx, func() error { return sleep(ctx, restPeriod) }); err != nil {
		return run, err
	}
	changing, err := s.requestsDuring(ctx, func() (err error) {
		run.spread, err = s.timeCopies(ctx, teams, func(token string) error { return s.setToken(ctx, "infra", token, types.MergePatchType) })
		if err == nil {
			_, err = s.waitForRest(ctx, w.Process)
		}
		return err
	})
	if err != nil {
		return run, err
	}
	if run.peak, run.anonymous, err = memoryOf(w.Process); err != nil {
		return run, err
	}
	afterChange, err := cpuTime(w.Process)
	if err != nil {
		return run, err
	}
	w.Kill()
	if run.onRestart, err = s.requestsDuring(ctx, func() error { return s.restartRecipes(ctx) }); err != nil {
		return run, err
	}
	bare := func(how types.PatchType) (float64, error) {
		return s.timeCopies(ctx, teams, func(token string) error {
			return inParallel(ctx, teams, func(ctx context.Context, i int) error { return s.setToken(ctx, teamName(i), token, how) })
		})
	}
	if run.bare, err = bare(types.MergePatchType); err != nil {
		return run, err
	}
	run.bareApply, err = bare(types.ApplyYAMLPatchType)
	log.Printf("the change: %s, bare %s, CPU %s, requests %v; at rest %v; on a restart %v",
		seconds(run.spread), seconds(run.bare), afterChange-cpu, changing, run.atRest, run.onRestart)
	return run, err
}

func (s *server) restartRecipes(ctx context.Context) error {
	w, err := s.startRecipes(ctx)
	if err != nil {
		return err
	}
	defer w.Kill()
	_, err = s.waitForRest(ctx, w.Process)
	return err
}

func (s *server) requestsDuring(ctx context.Context, act func() error) (requests, error) {
	before, err := s.requests(ctx)
	if err != nil {
		return nil, err
	}
	if err := act(); err != nil {
		return nil, err
	}
	after, err := s.requests(ctx)
	return after.since(before).about(recipeResources...), err
}

func memoryOf(p *cluster.Process) (peak, anonymous float64, err error) {
	highest, peakErr := p.PeakRSS()
	now, err := p.AnonymousRSS()
	return float64(highest), float64(now), errors.Join(peakErr, err)
}

func (s *server) setToken(ctx context.Context, namespace, token string, how types.PatchType) error {
	patch := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"registry"},"data":{"token":%q}}`, base64.StdEncoding.EncodeToString([]byte(token)))
	options := metav1.PatchOptions{FieldManager: "bench"}
	if how == types.ApplyYAMLPatchType {
		options.Force = new(true)
	}
	_, err := s.Kube.CoreV1().Secrets(namespace).Patch(ctx, "registry", how, patch, options)
	return err
}

// timeCopies calls change with a new token, and returns the seconds until a watch has seen that in every copy.
func (s *server) timeCopies(ctx context.Context, copies int, change func(token string) error) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	client, options := s.Kube.CoreV1().Secrets(""), metav1.ListOptions{FieldSelector: "metadata.name=registry,metadata.namespace!=infra"}
	list, err := client.List(ctx, options)
	if err != nil {
		return 0, err
	}
	options.ResourceVersion = list.ResourceVersion
	events, err := client.Watch(ctx, options)
	if err != nil {
		return 0, err
	}
	defer events.Stop()

	began := time.Now()
	token, changed := fmt.Sprint(began.UnixNano()), make(chan error, 1)
	go func() {
		err := change(token)
		if changed <- err; err != nil {
			cancel()
		}
	}()
	reached := map[string]bool{}
	for event := range events.ResultChan() {
		if secret, ok := event.Object.(*corev1.Secret); ok && string(secret.Data["token"]) == token {
			reached[secret.Namespace] = true
		}
		if len(reached) == copies {
			return time.Since(began).Seconds(), <-changed
		}
	}
	return 0, errors.Join(<-changed, fmt.Errorf("the change reached %d of %d copies", len(reached), copies))
}
