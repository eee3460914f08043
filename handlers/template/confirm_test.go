package template_test

import (
	"context"
	"fmt"
	"testing"

	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
)

// whileAnnotated makes a Bare while the ConfigMap that the object names has the annotation.
const whileAnnotated = `
inputs: {sources: {apiVersion: v1, kind: ConfigMap, annotationSelector: source}}
children:
  c:
    when: inputs.sources.exists(s, s.metadata.name == object.spec.from)
    object: {apiVersion: children.test/v1, kind: Bare, metadata: {name: "${object.metadata.name}"}}`

func annotatedSource(name string) string { return ConfigMap(name+", annotations: {source: a}", "v") }

func TestOneScanConfirmsTheDeletionsThatOneEventCauses(t *testing.T) {
	t.Parallel()
	const parents = 60
	r := startTemplate(t, whileAnnotated)
	var bares []string
	for i := range parents {
		r.Apply(thingWith(fmt.Sprint("t", i), "{from: s}"))
		bares = append(bares, fmt.Sprint("Bare t", i))
	}
	for range 2 {
		r.Apply(annotatedSource("s"))
		for _, bare := range bares {
			r.Await(bare)
		}
		r.Settle()
		r.Proxy.Reset()
		r.Delete("ConfigMap s")
		r.Gone(bares...)
		if scans := r.Proxy.Count(cluster.On("list", "configmaps")); scans == 0 || scans > parents/3 {
			t.Errorf("%d deletions took %d scans", parents, scans)
		}
	}
}

func TestASharedScanIsNotTrustedOnceAnotherInputHasChanged(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, `
inputs:
  choice: {apiVersion: v1, kind: ServiceAccount, name: choice}
  sources: {apiVersion: v1, kind: ConfigMap, annotationSelector: source}
children:
  leaves: {when: object.spec.both, object: {apiVersion: children.test/v1, kind: Bare, metadata: {name: "${object.metadata.name}-leaves"}}}
  stays:
    when: inputs.sources.exists(s, s.metadata.name == inputs.choice.metadata.labels.from)
    object: {apiVersion: children.test/v1, kind: Bare, metadata: {name: "${object.metadata.name}-stays"}}`)
	r.Apply(annotatedSource("old"))
	r.Apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: choice, labels: {from: old}}}")
	for _, name := range []string{"a", "b"} {
		r.Apply(thingWith(name, "{both: true}"))
		r.Await("Bare " + name + "-leaves")
	}
	stays := r.Await("Bare a-stays")
	r.Settle()
	release := r.Proxy.HoldEvents(func(q cluster.Request) bool { return q.Resource == "configmaps" || q.Resource == "serviceaccounts" })
	defer release()

	// The confirmation for a is held up until b has scanned, and the choice has moved on to a source that this scan lacks.
	reached := make(chan struct{})
	step, resume := context.WithCancel(t.Context())
	defer resume()
	r.Proxy.Inject(cluster.Fault{Times: 1, Match: cluster.On("get", "things"), Before: func(cluster.Request) {
		close(reached)
		<-step.Done()
	}})
	r.Apply(thingWith("a", "{both: false}"))
	<-reached
	r.Apply(thingWith("b", "{both: false}"))
	r.Gone("Bare b-leaves")
	r.Apply(annotatedSource("new"))
	r.Patch("ServiceAccount choice", "metadata: {labels: {from: new}}")
	resume()
	r.Gone("Bare a-leaves")
	r.Settle()
	r.Untouched(stays)
}

func TestAnEarlierScanConfirmsNoDeletion(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*Scenario){
		"a new source":          func(r *Scenario) { r.Apply(annotatedSource("new")) },
		"one that is annotated": func(r *Scenario) { r.Patch("ConfigMap new", "metadata: {annotations: {source: a}}") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startTemplate(t, whileAnnotated)
			r.Apply(annotatedSource("old"))
			if name != "a new source" {
				r.Apply(ConfigMap("new", "v"))
			}
			r.Apply(thingWith("stays", "{from: old}"))
			r.Apply(thingWith("goes", "{from: old}"))
			stays := r.Await("Bare stays")
			r.Await("Bare goes")
			r.Settle()

			release := r.Proxy.HoldEvents(cluster.On("watch", "configmaps"))
			defer release()
			r.Apply(thingWith("goes", "{from: none}"))
			r.Gone("Bare goes")
			r.Settle()
			change(r)
			r.Proxy.Reset()
			r.Apply(thingWith("stays", "{from: new}"))
			cluster.Eventually(t, func() error { return Equal("a scan", r.Proxy.Count(cluster.On("list", "configmaps")) > 0, true) })
			r.Settle()
			r.Untouched(stays)
			release()
			r.Settle()
			r.Untouched(stays)
		})
	}
}
