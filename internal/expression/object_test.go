package expression

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/json"
)

func TestDecodeActsAsADecodedObjectDoes(t *testing.T) {
	var many []string
	for i := range 3 * maxScans {
		many = append(many, fmt.Sprintf(`"%d":%[1]d`, i))
	}
	text := []byte(`{"kind":"Widget","metadata":{"labels":{"b":"2","a\u002f":"\n"}},"n":1,"f":1.5,"none":null,"empty":{},"list":[{"a":true},2],` +
		`"x":{"a":1,"b":[]},"y":{"b":[], "a":1.0},"many":{` + strings.Join(many, ",") + `}}`)
	var decoded map[string]any
	if err := json.Unmarshal(text, &decoded); err != nil {
		t.Fatal(err)
	}
	for _, source := range []string{
		"o", "o.n", "o.f", "o.none", "o.none.a", "o.missing", "o.x.missing", "o[1]", "o[?1]", "o.list[0].a", "o.metadata.labels['a/']",
		"[has(o.n), has(o.none), has(o.missing), has(o.missing), has(o.x.a), 'a' in o.x, 'c' in o.x, 1 in o.x]",
		"[o.?x.?a, o.?missing.?a, o.?x.orValue({}).b, optional.ofNonZeroValue(o.empty), optional.ofNonZeroValue(o.x)]",
		"[o == null, null == o, o == p, o.x == p.y, o.x != p.empty, o.x == {'a': 1, 'b': []}, {'a': 1, 'b': []} == o.x, o.x == o.list, o.x in [p.y]]",
		"[size(o), o.empty.size(), type(o.x) == map, ready(o)]", "o.metadata.labels.map(k, k)", "o.x.transformMap(k, v, [v])",
		"lists.range(60).map(i, o.many[?string(i)])", "[toJSON(o), sha256(o.x), toYAML(o.metadata), '%s'.format([o.x])]",
		"o.x.merge(o.metadata)", "matchesSelector(o.metadata.labels, 'b=2')", "[o.x, p.y].distinct()", "string(o.x)", "o.x + 1", "o.x < o.y",
		"google.protobuf.Struct{fields: o.metadata.labels}",
	} {
		e, err := Compile(source, "o", "p")
		if err != nil {
			t.Fatalf("%s: %v", source, err)
		}
		type outcome struct {
			Value       any
			Error       string
			Cost, Bytes int64
		}
		evaluate := func(vars Vars) outcome {
			value, err := e.Eval(untimed(vars))
			left := vars[budgetVariable].(*budget)
			return outcome{value, fmt.Sprint(err), left.cost, left.bytes}
		}
		if diff := cmp.Diff(evaluate(Vars{"o": decoded, "p": decoded}), evaluate(Vars{"o": Decode(text), "p": Decode(text)})); diff != "" {
			t.Errorf("%s: %s", source, diff)
		}
	}
}

func TestDecodeLeavesWhatIsNotSelected(t *testing.T) {
	text := []byte(`{"spec":[` + strings.Repeat(`{"a":1},`, 100_000) + `1],"status":{"phase":"Running"}}`)
	rule, err := Compile("old != null && object.status.phase == old.status.phase && object == old", "object", "old")
	if err != nil {
		t.Fatal(err)
	}
	within(t, 1, "the rule", func() {
		if pass, err := rule.Bool(Vars{"object": Decode(text), "old": Decode(text)}); !pass {
			t.Errorf("got false, %v", err)
		}
	})
}
