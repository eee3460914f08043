package template_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/watchwright/watchwright/handlers/template"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
	"github.com/watchwright/watchwright/watchconfig"
)

// chain is a config with ten children, each of which takes its name and its value from the one before, and that one's UID.
func chain() string {
	config := "\nchildren:\n  c0: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: '${object.metadata.name}'}, data: {k: '${object.spec.k}'}}}"
	for i := 1; i < 10; i++ {
		config += fmt.Sprintf("\n  c%d: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: '${children.c%d.metadata.name}x'}, "+
			"data: {k: '${children.c%[2]d.data.k}', uid: '${children.c%[2]d.metadata.uid}'}}}", i, i-1)
	}
	return config
}

const lastInChain = "xxxxxxxxx"

func TestAChainOfChildrenCostsTheirWritesAndTwoMore(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, chain())
	r.Apply(thingWith("warm", "{k: one}")) // It starts the watch on the children.
	r.Await("ConfigMap warm" + lastInChain)
	for _, step := range []struct {
		value   string
		patches int
	}{{"one", 2}, {"two", 0}} {
		r.Settle()
		r.Proxy.Reset()
		r.Apply(thingWith("a", "{k: "+step.value+"}"))
		r.Await("ConfigMap a"+lastInChain, Has(step.value, "data", "k"))
		r.Settle()
		cluster.Must(t, Equal("writes of children", r.Proxy.Count(cluster.On("apply", "configmaps")), 10))
		cluster.Must(t, Equal("writes of the parent", r.Proxy.Count(cluster.On("patch", "things")), step.patches))
		// A cache that is slow to show a write is bypassed, but a name is never looked up.
		cluster.Must(t, Equal("misses", r.Proxy.Count(func(q cluster.Request) bool { return q.Code == 404 }), 0))
	}
}

func TestAChainSurvivesACrashAndLeavesATakenNameAlone(t *testing.T) {
	t.Parallel()
	r := startTemplate(t, chain())
	theirs := r.Apply(ConfigMap("axxxxx", "theirs"))
	patches := 0
	remove := r.Proxy.Inject(cluster.Fault{Status: 500, Match: func(q cluster.Request) bool {
		if q.Verb != "patch" || q.Resource != "things" {
			return false
		}
		patches++
		return patches > 1
	}})
	r.Apply(thingWith("a", "{k: one}"))
	r.Await("ConfigMap axxxx")
	r.Stop()
	remove()
	r.Start()
	r.Warned("a", "SyncFailed", "it exists and was not made for this parent")
	r.Patch("Thing a", "spec: {k: two}")
	r.Await("ConfigMap axxxx", Has("two", "data", "k"))
	r.Settle()
	r.Untouched(theirs)
	if inventory := r.Await("Thing a").GetAnnotations()[r.InventoryKey()]; strings.Contains(inventory, "pending") {
		t.Errorf("the inventory is %s", inventory)
	}
}

// BenchmarkRenderFiles renders objects that each have an input and a child of one kind.
func BenchmarkRenderFiles(b *testing.B) {
	for input, choice := range map[string]string{"name": "names: ['${object.metadata.name}']", "selector": "labelSelector: {app: '${object.metadata.name}'}"} {
		spec, err := watchconfig.Parse([]byte(testengine.Spec(strings.ReplaceAll(templateSpec(`
inputs: {source: {apiVersion: v1, kind: ConfigMap, `+choice+`}}
children: {c: {object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${object.metadata.name}-copy"}, data: "${inputs.source[0].data}"}}}`), "NS", "default"))))
		cluster.Must(b, err)
		for _, size := range []int{500, 5000} {
			b.Run(fmt.Sprint(input, "/", size), func(b *testing.B) {
				var text strings.Builder
				for i := range size / 2 {
					name := fmt.Sprint("o", i)
					fmt.Fprintf(&text, "---\n%s\n---\n%s\n", thingWith(name, "{}"), ConfigMap(name+", labels: {app: "+name+"}", "v"))
				}
				objects, err := cluster.Decode(text.String())
				cluster.Must(b, err)
				start := cpuTime()
				for b.Loop() {
					changes, err := template.Render(b.Context(), spec, "template", objects, func(schema.GroupVersionKind) bool { return true })
					if err != nil || len(changes) != size/2 || changes[0].Action != template.Create {
						b.Fatalf("%d changes, from %+v: %v", len(changes), changes[:min(1, len(changes))], err)
					}
				}
				b.ReportMetric((cpuTime()-start).Seconds()/float64(b.N), "cpu-s/op")
			})
		}
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for a bad argument.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
