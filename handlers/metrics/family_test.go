package metrics_test

import (
	"testing"

	"github.com/watchwright/watchwright/engine"
)

func TestSharedNamesAndMaps(t *testing.T) {
	r := newGaugeEngine(t)
	r.thing("name: a, labels: {app.kubernetes.io/name: shop, a.b: first, a_b: second, empty: ''}", "limits: {cpu: 500m, memory: 1Ki}, size: 2")
	r.thing("name: b", "size: 3, clash: {ame: x}")
	r.start(r.spec("", `gauges: [
      {name: info, labelsFrom: {label_: "object.metadata.?labels"}},
      {name: clash, value: "object.spec.?clash.optMap(c, 1)", labelsFrom: {"n": object.spec.clash}},
      {name: amount, forEach: "object.spec.?limits", labels: {resource: key}, value: item},
      {name: amount, help: Amounts., labels: {unit: "'parts'"}, value: object.spec.size},
      {name: twice, value: 1}, {name: twice, value: 2},
      {name: total, sum: true, value: object.spec.size}, {name: total, sum: true, value: 10}]`), engine.Options{})
	r.expect("info{label_a_b=first,label_app_kubernetes_io_name=shop,name=a,namespace=NS} 1", "info{name=b,namespace=NS} 1",
		"amount{name=a,namespace=NS,resource=cpu,unit=} 0.5", "amount{name=a,namespace=NS,resource=memory,unit=} 1024",
		"amount{name=a,namespace=NS,resource=,unit=parts} 2", "amount{name=b,namespace=NS,resource=,unit=parts} 3",
		"twice{name=a,namespace=NS} 1", "twice{name=b,namespace=NS} 1", "total{} 25")
	r.expectText(r.warnings, "gauges[1].labelsFrom.n (clash): a key makes the name of a label that is taken", "gauges[5] (twice): an earlier entry")
	r.remove("a")
	r.remove("b")
	r.expect()
	r.expectOwn("watchwright_metrics_series", 0)
}
