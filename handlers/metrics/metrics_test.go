package metrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

func TestEveryTypeOfValueAndLabel(t *testing.T) {
	r := newGaugeEngine(t)
	r.thing("name: a", `count: 3, ratio: 0.5, paused: true, at: "2030-01-01T00:00:00Z", wait: 1m30s, cpu: 700m, memory: 1Ki, text: "a\"b",
      rate: "2.5e-12", loss: "0.12345678912345", drift: "-1e-10", diverged: NaN`)
	r.start(r.spec("", `gauges: [
      {name: info, labels: {text: object.spec.text, count: object.spec.count, ratio: object.spec.ratio, paused: object.spec.paused, none: "object.spec.?none"}},
      {name: constant, value: 2.5},
      {name: count, value: "${object.spec.count}"},
      {name: paused, value: object.spec.paused},
      {name: at, value: timestamp(object.spec.at)},
      {name: at_as_text, value: object.spec.at},
      {name: wait, value: duration(object.spec.wait)},
      {name: cpu, value: quantity(object.spec.cpu)},
      {name: memory_as_text, value: object.spec.memory},
      {name: rate, value: object.spec.rate},
      {name: loss, value: object.spec.loss},
      {name: drift, value: object.spec.drift},
      {name: diverged, value: object.spec.diverged},
      {name: absent, value: "object.spec.?none", labels: {guarded: object.spec.none}},
      {name: nothing, value: "null"}]`), engine.Options{})
	const a = "{name=a,namespace=NS} "
	r.expect(`info{count=3,name=a,namespace=NS,none=,paused=true,ratio=0.5,text=a"b} 1`, "constant"+a+"2.5", "count"+a+"3", "paused"+a+"1",
		"at"+a+"1893456000", "at_as_text"+a+"1893456000", "wait"+a+"90", "cpu"+a+"0.7", "memory_as_text"+a+"1024",
		"rate"+a+"0.0000000000025", "loss"+a+"0.12345678912345", "drift"+a+"-0.0000000001", "diverged"+a+"NaN")
	if got := r.warnings(); got != "" {
		t.Errorf("null counts as a failure: %s", got)
	}
}

func TestSeriesGoWithTheirObject(t *testing.T) {
	r := newGaugeEngine(t)
	r.thing("name: a, labels: {shown: 'yes'}", "parts: [{colour: red, size: 1}, {colour: red, size: 2}]")
	r.thing("name: b, labels: {shown: 'yes'}", "parts: [{colour: red, size: 4}, {colour: blue, size: 8}]")
	// The second watch keeps an object cached after it has left the first.
	r.start(r.spec("labelSelector: shown, fields: [spec.parts]", `gauges: [
      {name: part, forEach: object.spec.parts, labels: {at: index}, value: item.size},
      {name: total, sum: true, forEach: object.spec.parts, labels: {colour: item.colour, namespace: object.metadata.namespace}, value: item.size},
      {name: things, sum: true}]`)+"  - {name: all, apiVersion: metrics.test/v1, kind: Thing, namespaces: ["+r.ns+"]}", engine.Options{})
	r.expect("part{at=0,name=a,namespace=NS} 1", "part{at=1,name=a,namespace=NS} 2", "part{at=0,name=b,namespace=NS} 4", "part{at=1,name=b,namespace=NS} 8",
		"total{colour=red,namespace=NS} 7", "total{colour=blue,namespace=NS} 8", "things{} 2")
	r.expectOwn("watchwright_metrics_series", 7)

	r.thing("name: b, labels: {shown: 'yes'}", "parts: [{colour: red, size: 16}]")
	r.thing("name: a", "parts: [{colour: red, size: 1}]")
	r.expect("part{at=0,name=b,namespace=NS} 16", "total{colour=red,namespace=NS} 16", "things{} 1")
	r.remove("b")
	r.expect()
	r.expectOwn("watchwright_metrics_series", 0)
}

func TestNarrowWatchesAnswerEveryRead(t *testing.T) {
	for _, watch := range []string{"", "metadataOnly: true", "fields: [spec.size]", "labelSelector: team"} {
		t.Run(watch, func(t *testing.T) {
			r := newGaugeEngine(t)
			r.thing("name: a, labels: {team: red}", "size: 1")
			r.start(r.spec(watch, "gauges: [{name: info, labels: {team: object.metadata.labels.team, kind: object.kind}}]"), engine.Options{})
			r.expect("info{kind=Thing,name=a,namespace=NS,team=red} 1")
			r.remove("a")
			r.expect()
			for _, request := range r.proxy.Requests(cluster.On("", "things")) {
				if request.Verb == "get" || request.Query.Has("fieldSelector") {
					t.Errorf("the handler sent %s", request)
				}
			}
		})
	}
}

func TestAFailureIsReportedAndCostsOnlyItsSeries(t *testing.T) {
	r := newGaugeEngine(t)
	r.thing("name: a", "size: 1, parts: [{id: x}, {}, {id: z}], twins: [1, 1], long: "+strings.Repeat("x", 1025)+", word: hunter2, many: ["+strings.Repeat("0,", 1001)+"]")
	r.start(r.spec("", `gauges: [
      {name: size, value: object.spec.size},
      {name: weight, value: object.spec.weight},
      {name: part, forEach: object.spec.parts, labels: {id: item.id}},
      {name: twin, forEach: object.spec.twins},
      {name: long, labels: {long: object.spec.long}},
      {name: word, value: object.spec.word},
      {name: many, forEach: object.spec.many, sum: true}]`), engine.Options{})
	r.expect("size{name=a,namespace=NS} 1", "part{id=x,name=a,namespace=NS} 1", "part{id=z,name=a,namespace=NS} 1", "twin{name=a,namespace=NS} 1")
	r.expectText(r.warnings, "a ExpressionFailed: handler gauges: gauges[1].value (weight): ", "no such key: weight", "gauges[2].labels.id (part): ",
		"item 1 has the same labels", "has 1025 bytes; the limit is 1024", "the value is text", "1001 items; the limit is 1000")
	r.expectText(func() string {
		reply := httptest.NewRecorder()
		r.DebugHandler().ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/explain?kind=Thing&name=a&namespace="+r.ns, nil))
		return reply.Body.String()
	}, "gauges[1].value (weight): ")
	r.expectOwn("watchwright_handler_failing_keys", 1)
	if strings.Contains(r.warnings(), "hunter2") {
		t.Errorf("a failure quotes a value: %s", r.warnings())
	}

	fixed := "size: %d, parts: [], twins: [], long: x, word: '2', many: []"
	r.thing("name: a", fmt.Sprintf(fixed, 2))
	r.expect("size{name=a,namespace=NS} 2", "long{long=x,name=a,namespace=NS} 1", "word{name=a,namespace=NS} 2")
	r.thing("name: a", fmt.Sprintf(fixed, 3))
	r.expect("size{name=a,namespace=NS} 3", "long{long=x,name=a,namespace=NS} 1", "word{name=a,namespace=NS} 2")
	r.thing("name: a", fmt.Sprintf(fixed, 3)+", weight: 1")
	r.expectOwn("watchwright_handler_failing_keys", 0)
	if n := r.proxy.Count(cluster.On("", "events")); n != 2 {
		t.Errorf("two different failures took %d writes of Events", n)
	}
}

func TestMaxSeries(t *testing.T) {
	r := newGaugeEngine(t)
	r.thing("name: a", "")
	r.thing("name: b", "")
	r.start(r.spec("", "maxSeries: 3, gauges: [{name: things, sum: true}, {name: info}]"), engine.Options{})
	r.expect("things{} 2", "info{name=a,namespace=NS} 1", "info{name=b,namespace=NS} 1")
	r.thing("name: c", "")
	r.expectText(r.warnings, "c TooManySeries: ", "maxSeries (3)")
	r.thing("name: d", "")
	r.expect("things{} 4", "info{name=a,namespace=NS} 1", "info{name=b,namespace=NS} 1")
	r.expectOwn("watchwright_metrics_objects_over_limit", 2)

	r.remove("a")
	r.remove("b")
	r.expect("things{} 2", "info{name=c,namespace=NS} 1", "info{name=d,namespace=NS} 1")
	r.expectOwn("watchwright_metrics_objects_over_limit", 0)
	r.expectOwn("watchwright_handler_failing_keys", 0)
	if got := r.warnings(); strings.Count(got, "\n") != 1 {
		t.Errorf("want one Event for passing the limit, got\n%s", got)
	}
}

func TestTwoKindsWithOneNameNeverBreakAScrape(t *testing.T) {
	r := newGaugeEngine(t)
	r.thing("name: a", "")
	r.start(r.spec("", "gauges: [{name: kind_length, value: object.kind.size()}, {name: info, labels: {kind: object.kind}}]")+
		"  - {name: maps, apiVersion: v1, kind: ConfigMap, namespaces: ["+r.ns+"], handlers: [gauges]}", engine.Options{})
	r.expect("kind_length{name=a,namespace=NS} 5", "info{kind=Thing,name=a,namespace=NS} 1")
	c.MustApply(t, r.ns, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}")
	r.expect("kind_length{name=a,namespace=NS} 5", "info{kind=Thing,name=a,namespace=NS} 1", "info{kind=ConfigMap,name=a,namespace=NS} 1")
	r.expectText(func() string { return fmt.Sprint(r.Status().Handlers[0].LatestFailure) }, "add a label such as kind: object.kind")
	r.remove("a")
	r.expect("kind_length{name=a,namespace=NS} 9", "info{kind=ConfigMap,name=a,namespace=NS} 1")
}

func TestReloads(t *testing.T) {
	r := newGaugeEngine(t)
	r.thing("name: a, labels: {team: red}", "size: 1")
	r.thing("name: b", "size: 2")
	r.start(r.spec("", "gauges: [{name: size, help: Old., value: object.spec.size}, {name: old, sum: true}]"), engine.Options{})
	r.expect("size{name=a,namespace=NS} 1", "size{name=b,namespace=NS} 2", "old{} 2")

	const relabelled = "gauges: [{name: size, help: New., labels: {kind: object.kind}, value: object.spec.size}]"
	r.WriteSpec(r.spec("", relabelled))
	r.expect("size{kind=Thing,name=a,namespace=NS} 1", "size{kind=Thing,name=b,namespace=NS} 2")
	r.WriteSpec(r.spec("labelSelector: team", relabelled))
	r.expect("size{kind=Thing,name=a,namespace=NS} 1")

	r.WriteSpec(r.spec("labelSelector: team", "gauges: [{name: watchwright_leader}]"))
	r.expectText(func() string { return r.Status().ReloadError }, "names that start with watchwright_")
	r.expect("size{kind=Thing,name=a,namespace=NS} 1")

	r.WriteSpec("watches: []")
	r.expect()
	if left := r.Metrics().Select("watchwright_metrics_series"); len(left) > 0 {
		t.Errorf("the handler is gone, but not %v", left)
	}
}

func TestNoScrapeSeesASumOfSomeObjects(t *testing.T) {
	r := newGaugeEngine(t)
	for _, name := range []string{"a", "b", "c"} {
		r.thing("name: "+name, "")
	}
	// The one worker spends this long on the Event of each object.
	r.proxy.Inject(cluster.Fault{Match: cluster.On("create", "events"), Delay: 200 * time.Millisecond})
	spec := func(name string) string {
		return strings.Replace(r.spec("", "gauges: [{name: "+name+", sum: true}, {name: broken, value: object.none}]"), "type: metrics", "type: metrics, workers: 1", 1)
	}
	waitFor := func(name string) {
		cluster.Eventually(t, func() error {
			got := r.Metrics().Select(name)
			if len(got) == 0 {
				return fmt.Errorf("%s is not exported", name)
			}
			if got[0].Value != 3 {
				t.Errorf("a scrape found %s at %v of 3", name, got[0].Value)
			}
			return nil
		})
	}
	r.start(spec("at_start"), engine.Options{})
	waitFor("at_start")
	r.WriteSpec(spec("after_reload"))
	waitFor("after_reload")
}

func TestOnlyTheLeaderExports(t *testing.T) {
	r := newGaugeEngine(t)
	r.thing("name: a", "")
	r.thing("name: b", "")
	r.start(r.spec("", "gauges: [{name: info}]"), engine.Options{LeaderElection: testengine.Election(r.ns, "one", 4*time.Second)})
	r.expect("info{name=a,namespace=NS} 1", "info{name=b,namespace=NS} 1")
	r.WhileDeposed(r.proxy, func() {
		cluster.Must(t, compare(lines(r.Metrics(), r.ns), nil))
		r.expectOwn("watchwright_metrics_series", 0)
		r.remove("a")
		r.WaitObjects("things", 1)
	})
	r.expect("info{name=b,namespace=NS} 1")
}

func TestShardsShareTheSeriesOut(t *testing.T) {
	t.Parallel()
	const objects, shards = 6, 2
	label := c.Namespace(t) // No other test or run has it.
	for range objects {
		c.MustApply(t, c.Namespace(t), "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {"+label+": x}}}")
	}
	var engines []*testengine.Engine
	for i := range shards {
		engines = append(engines, testengine.Start(t, `
watches: [{name: maps, apiVersion: v1, kind: ConfigMap, labelSelector: `+label+`, handlers: [metrics]}]
handlers: [{name: metrics, config: {gauges: [{name: info}, {name: maps, sum: true}]}}]`,
			engine.Options{Config: c.Config, Registry: registry(), Shard: engine.Shard{Index: i, Count: shards}}))
	}
	cluster.Eventually(t, func() error {
		all := slices.Concat(engines[0].Metrics(), engines[1].Metrics())
		if each := lines(all.Select("info"), "NS"); len(each) != objects || len(slices.Compact(each)) != objects || all.Sum("maps") != objects {
			return fmt.Errorf("the shards export %v", lines(all, "NS"))
		}
		return nil
	})
}
