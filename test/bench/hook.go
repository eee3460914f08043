package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	siteNamespace = "sites"
	pagesPerSite  = 5
)

var sites = schema.GroupVersionResource{Group: "example.watchwright.dev", Version: "v1", Resource: "sites"}

// syncSite is the hook of examples/hook: a ConfigMap for each page, and the number that exist as the status.
func syncSite(w http.ResponseWriter, req *http.Request) {
	var request struct {
		Parent struct {
			Metadata metav1.ObjectMeta
			Spec     struct{ Pages map[string]string }
		}
		Children map[string]map[string]json.RawMessage
	}
	if err := json.NewDecoder(req.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var reply struct {
		Status   map[string]int                        `json:"status"`
		Children []*corev1.ConfigMapApplyConfiguration `json:"children"`
	}
	reply.Status = map[string]int{"published": len(request.Children["ConfigMap.v1"])}
	for page, text := range request.Parent.Spec.Pages {
		reply.Children = append(reply.Children,
			corev1.ConfigMap(request.Parent.Metadata.Name+"-"+page, siteNamespace).WithData(map[string]string{"index.txt": text}))
	}
	_ = json.NewEncoder(w).Encode(reply) // The handler reports a broken reply.
}

func hookRequests(ctx context.Context, s *server, set settings) (report, error) {
	hook := httptest.NewServer(http.HandlerFunc(syncSite))
	defer hook.Close()
	n, many := set.size(1_000), max(set.size(500), 2*pagesPerSite)
	spec, err := s.prepareSites(ctx, hook.URL)
	if err != nil {
		return report{}, err
	}
	runs, err := takeTurns([]string{spec}, func(spec string) (hookRun, error) { return s.runSites(ctx, spec, n, many) })
	if err != nil {
		return report{}, err
	}
	return report{
		work:    fmt.Sprintf("%s parents of %d ConfigMaps each, with the spec of `examples/hook`.", grouped(n), pagesPerSite),
		columns: []string{"Watchwright"},
		rows: []row{
			{"Requests per parent, beside the writes of its children", number, medians(runs, func(r hookRun) float64 { return r.perParent })},
			{fmt.Sprintf("Requests after an edit to one of %d children", pagesPerSite), number, medians(runs, func(r hookRun) float64 { return r.ofFew })},
			{fmt.Sprintf("Requests after an edit to one of %d children", many), number, medians(runs, func(r hookRun) float64 { return r.ofMany })},
			{"Time until every child exists", seconds, medians(runs, func(r hookRun) float64 { return r.elapsed })},
			{"CPU of the controller", seconds, medians(runs, func(r hookRun) float64 { return r.cpu })},
			{"Peak memory", mebibytes, medians(runs, func(r hookRun) float64 { return r.peak })},
		},
	}, nil
}

// hookRun is what one process cost. ofFew and ofMany are the requests after an edit to a child of a small and a large parent.
type hookRun struct{ perParent, ofFew, ofMany, elapsed, cpu, peak float64 }

// runSites starts a controller on n new parents, and later adds one that has many children.
func (s *server) runSites(ctx context.Context, spec string, n, many int) (run hookRun, err error) {
	if err := s.resetSites(ctx, n); err != nil {
		return run, err
	}
	before, err := s.requests(ctx)
	if err != nil {
		return run, err
	}
	began := time.Now()
	w, err := s.StartWatchwright(ctx, cluster.WatchwrightOptions{Spec: spec})
	if err != nil {
		return run, err
	}
	defer w.Kill()
	if err := s.waitForCount(ctx, w.Process, "configmaps/"+siteNamespace, n*pagesPerSite); err != nil {
		return run, err
	}
	run.elapsed = time.Since(began).Seconds()
	after, err := s.waitForRest(ctx, w.Process)
	if err != nil {
		return run, err
	}
	if run.cpu, run.peak, err = spent(w.Process); err != nil {
		return run, err
	}
	sent := after.since(before)
	log.Printf("%d parents: requests %v", n, sent)
	run.perParent = float64(sent.reads()+sent.writes()-n*pagesPerSite) / float64(n)

	if err := s.createSite(ctx, "large", many); err != nil {
		return run, err
	}
	if err := s.waitForCount(ctx, w.Process, "configmaps/"+siteNamespace, n*pagesPerSite+many); err != nil {
		return run, err
	}
	if run.ofFew, err = s.editPage(ctx, w.Process, "site-0-0"); err != nil {
		return run, err
	}
	run.ofMany, err = s.editPage(ctx, w.Process, "large-0")
	return run, err
}

// resetSites removes every parent and child, and creates n parents.
func (s *server) resetSites(ctx context.Context, n int) error {
	for _, folder := range []string{sites.Group + "/" + sites.Resource, "configmaps/" + siteNamespace} {
		if err := s.remove(ctx, folder); err != nil {
			return err
		}
	}
	err := inParallel(ctx, n, func(ctx context.Context, i int) error { return s.createSite(ctx, fmt.Sprint("site-", i), pagesPerSite) })
	if err != nil {
		return err
	}
	return s.waitForIdle(ctx)
}

// prepareSites installs the parents' kind, and returns the path of a spec for it.
func (s *server) prepareSites(ctx context.Context, hookURL string) (string, error) {
	if _, err := cluster.Binary(ctx); err != nil {
		return "", err
	}
	if err := s.ApplyFiles(ctx, "", cluster.Path("examples", "hook", "crd.yaml")); err != nil {
		return "", err
	}
	if err := s.createNamespace(ctx, siteNamespace); err != nil {
		return "", err
	}
	spec, err := os.ReadFile(cluster.Path("examples", "hook", "spec.yaml"))
	if err != nil {
		return "", err
	}
	const exampleURL = "http://127.0.0.1:8000"
	if !strings.Contains(string(spec), exampleURL) {
		return "", fmt.Errorf("the example's spec no longer calls %s", exampleURL)
	}
	return s.WriteFile("spec-*.yaml", []byte(strings.ReplaceAll(string(spec), exampleURL, hookURL)))
}

func (s *server) createSite(ctx context.Context, name string, size int) error {
	pages := map[string]any{}
	for i := range size {
		pages[fmt.Sprint(i)] = fmt.Sprintf("Page %d of %s", i, name)
	}
	_, err := s.Dynamic.Resource(sites).Namespace(siteNamespace).Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": sites.GroupVersion().String(), "kind": "Site", "metadata": map[string]any{"name": name}, "spec": map[string]any{"pages": pages},
	}}, metav1.CreateOptions{})
	return err
}

// editPage changes a child, and returns the number of requests with which the controller put it back.
func (s *server) editPage(ctx context.Context, p *cluster.Process, name string) (float64, error) {
	before, err := s.waitForRest(ctx, p)
	if err != nil {
		return 0, err
	}
	client := s.Kube.CoreV1().ConfigMaps(siteNamespace)
	if _, err := client.Patch(ctx, name, types.MergePatchType, []byte(`{"data":{"index.txt":"edited"}}`), metav1.PatchOptions{}); err != nil {
		return 0, err
	}
	after, err := s.waitForRest(ctx, p)
	if err != nil {
		return 0, err
	}
	page, err := client.Get(ctx, name, metav1.GetOptions{})
	if err == nil && page.Data["index.txt"] == "edited" {
		err = fmt.Errorf("the edit to %s was not put back:\n%s", name, p.Tail(20))
	}
	// The API server sends requests of its own now and then, and the edit was one too.
	sent := after.since(before).about("configmaps", "sites", "events")
	return float64(sent.reads() + sent.writes() - 1), err
}
