package watchconfig

import (
	"errors"
	"strings"
	"testing"
)

func TestWatchErrorFindsTheSpecOfAMergedWatch(t *testing.T) {
	const head = "apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\nwatches:\n"
	first, err1 := Parse([]byte(head + "- {name: a, apiVersion: v1, kind: Pod}"))
	second, err2 := Parse([]byte(head + "\n\n- {name: b, apiVersion: v1, kind: Pod, when: 'true'}"))
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	const want = "line 6: watches[0].when: wrong"
	if got := Merge(first, second).WatchError(1, errors.New("wrong"), "when"); got.Error() != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestConfigErrorNamesTheLineOfASetting(t *testing.T) {
	spec, err := Parse([]byte(`apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches: []
handlers:
  - name: a
    config:
      list:
        - first
        - ports:
            "80": web
            a.b: dotted
`))
	if err != nil {
		t.Fatal(err)
	}
	h, cause := spec.Instances()[0], errors.New("wrong")
	for setting, want := range map[string]string{
		"list 0":           "line 8: handlers[0].config.list[0]: wrong",
		"list 1 ports 80":  "line 10: handlers[0].config.list[1].ports.80: wrong",
		"list 1 ports a.b": `line 11: handlers[0].config.list[1].ports["a.b"]: wrong`,
		"list 1 absent":    "line 9: handlers[0].config.list[1].absent: wrong",
	} {
		if got := h.ConfigError(cause, strings.Fields(setting)...); got.Error() != want || !errors.Is(got, cause) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := (Handler{}).ConfigError(cause, "list", "0"); got.Error() != "config.list[0]: wrong" {
		t.Errorf("for a handler built in Go, got %q", got)
	}
	if got := h.ConfigError(nil, "list"); got != nil {
		t.Errorf("got %q for no error", got)
	}
}
