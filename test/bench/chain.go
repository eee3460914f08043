package main

import (
	"context"
	"fmt"
	"log"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/test/cluster"
)

const chainSpec = `
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
kinds:
  - {apiVersion: bench.watchwright.dev/v1, kind: Chain, spec: {value: string}, status: {last: string}}
watches:
  - {name: chains, apiVersion: bench.watchwright.dev/v1, kind: Chain, handlers: [chain]}
handlers:
  - name: chain
    type: template
    config:
      children:
        a:
          object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}-a"}, data: {k: "${object.spec.value}"}}
        b:
          object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}-b"}, data: {k: "${children.a.metadata.uid}"}}
        c:
          object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}-c"}, data: {k: "${children.b.metadata.uid}"}}
      status:
        last: ${children.c.metadata.uid}
`

var chainKind = schema.GroupVersionKind{Group: "bench.watchwright.dev", Version: "v1", Kind: "Chain"}

// chainRun is what a running controller spent on new parents.
type chainRun struct{ requests, cpu, peak, elapsed float64 }

func chains(ctx context.Context, s *server, set settings) (report, error) {
	spec, err := s.WriteFile("spec-*.yaml", []byte(chainSpec))
	if err != nil {
		return report{}, err
	}
	if err := s.createNamespace(ctx, siteNamespace); err != nil {
		return report{}, err
	}
	n := set.size(500)
	runs, err := takeTurns([]string{spec}, func(spec string) (chainRun, error) {
		w, err := s.StartWatchwright(ctx, cluster.WatchwrightOptions{Spec: spec})
		if err != nil {
			return chainRun{}, err
		}
		return s.runChains(ctx, w.Process, chainKind, n)
	})
	if err != nil {
		return report{}, err
	}
	return report{
		work:    grouped(n) + " objects of a declared kind, each with a status and three ConfigMaps that need the UID of the one before.",
		columns: []string{"Watchwright"},
		rows:    chainRows(runs),
	}, nil
}

func chainRows(runs [][]chainRun) []row {
	return []row{
		{"Requests per object", number, medians(runs, func(r chainRun) float64 { return r.requests })},
		{"CPU of the controller", seconds, medians(runs, func(r chainRun) float64 { return r.cpu })},
		{"Peak memory", mebibytes, medians(runs, func(r chainRun) float64 { return r.peak })},
		{"Time until every child exists", seconds, medians(runs, func(r chainRun) float64 { return r.elapsed })},
	}
}

// runChains creates n parents once a controller serves their kind. It then ends the controller, and removes parents and children.
func (s *server) runChains(ctx context.Context, p *cluster.Process, kind schema.GroupVersionKind, n int) (run chainRun, err error) {
	defer p.Kill()
	client := s.Dynamic.Resource(kind.GroupVersion().WithResource("chains")).Namespace(siteNamespace)
	if err := p.WaitUntil(ctx, func() error { _, err := client.List(ctx, metav1.ListOptions{}); return err }); err != nil {
		return run, err
	}
	before, err := s.waitForRest(ctx, p)
	if err != nil {
		return run, err
	}
	began := time.Now()
	err = inParallel(ctx, n, func(ctx context.Context, i int) error {
		parent := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"value": fmt.Sprint(i)}}}
		parent.SetGroupVersionKind(kind)
		parent.SetName(fmt.Sprint("chain-", i))
		_, err := client.Create(ctx, parent, metav1.CreateOptions{})
		return err
	})
	if err == nil {
		err = s.waitForCount(ctx, p, "configmaps/"+siteNamespace, 3*n)
	}
	if run.elapsed = time.Since(began).Seconds(); err != nil {
		return run, err
	}
	after, err := s.waitForRest(ctx, p)
	if err != nil {
		return run, err
	}
	sent := after.since(before)
	log.Printf("%d parents: requests %v", n, sent)
	run.requests = float64(sent.reads()+sent.writes()-n) / float64(n)
	if run.cpu, run.peak, err = spent(p); err != nil {
		return run, err
	}
	p.Kill()
	if err := s.remove(ctx, kind.Group+"/chains"); err != nil {
		return run, err
	}
	return run, s.remove(ctx, "configmaps/"+siteNamespace)
}

// spent returns a process's CPU time in seconds, and its peak memory.
func spent(p *cluster.Process) (cpu, peak float64, err error) {
	used, err := cpuTime(p)
	if err != nil {
		return 0, 0, err
	}
	bytes, err := p.PeakRSS()
	return used.Seconds(), float64(bytes), err
}
