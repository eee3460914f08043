package watchconfig

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func named(t *testing.T, file, text string) *Spec {
	t.Helper()
	spec, err := ParseNamed(file, []byte(header+text))
	must(t, err)
	return spec
}

func TestAMergedSpecReportsEachProblemInItsOwnFile(t *testing.T) {
	a := named(t, "a.yaml", "- {name: a, apiVersion: v1, kind: Pod, handlers: [log]}")
	b := named(t, "b.yaml", `- {name: b, apiVersion: v1, kind: Pod, handlers: [second, lgo]}
handlers:
- name: second
  type: log
  config:
    lvel: 1`)
	merged := Merge(Merge(a), b)
	must(t, merged.Validate())
	if len(merged.Watches) != 2 || len(merged.Instances()) != 3 {
		t.Errorf("merged %+v", merged)
	}
	got := merged.CheckHandlers([]string{"log"}, func(h Handler) error {
		if h.Name == "log" {
			return errors.New("no")
		}
		return h.DecodeConfig(&struct {
			Level int `json:"level"`
		}{})
	})
	const want = `a.yaml:4: watches[0].handlers[0]: handler log: no
b.yaml:4: watches[0].handlers[1]: unknown handler "lgo"; did you mean "log"?
b.yaml:9: handlers[0].config.lvel: unknown field; did you mean "level"?`
	if fmt.Sprint(got) != want {
		t.Errorf("got\n%v\nwant\n%s", got, want)
	}
}

func TestANameThatTwoSpecsUseIsRefusedInTheLaterOne(t *testing.T) {
	a := named(t, "a.yaml", "- {name: pods, apiVersion: v1, kind: Pod, handlers: [log, mine]}\nhandlers:\n- {name: mine, type: log}")
	b := named(t, "b.yaml", "- {name: mine, apiVersion: v1, kind: Pod}\n- {name: pods, apiVersion: v1, kind: Pod, handlers: [log]}\nhandlers:\n- {name: mine, type: log}")
	const want = `b.yaml:5: watches[1].name: the watch name "pods" is already used at a.yaml:4
b.yaml:5: watches[1].handlers[0]: the handler name "log" is already used at a.yaml:4; declare one of your own, as in handlers: [{name: my-log, type: log}]
b.yaml:7: handlers[0].name: the handler name "mine" is already used at a.yaml:6`
	for _, got := range []error{b.CheckNames(a), Merge(a, b).Validate(), Merge(b).CheckNames(Merge(a))} {
		if fmt.Sprint(got) != want {
			t.Errorf("got\n%v\nwant\n%s", got, want)
		}
	}
	inGo := &Spec{Watches: []Watch{{Name: "pods", APIVersion: "v1", Kind: "Pod"}}}
	if got := a.CheckNames(inGo); !strings.Contains(fmt.Sprint(got), "already used at a spec of the program itself") {
		t.Errorf("got %v", got)
	}
}
