package watchconfig

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type common struct {
	URL string `json:"url"`
}

type settings struct {
	common
	Period   metav1.Duration   `json:"period"`
	Headers  map[string]string `json:"headers"`
	Children []*struct {
		Count int  `json:"count"`
		Keep  bool `json:"keep"`
	} `json:"children"`
	Hidden string `json:"-"`
}

func TestInstances(t *testing.T) {
	want := []Handler{
		{Name: "notify", Type: "hook", Workers: 2, Timeout: 2 * time.Minute},
		{Name: "idle", Type: "idle", Workers: 16, Timeout: time.Second},
		{Name: "log", Type: "log", Workers: 16, Timeout: 2 * time.Minute},
	}
	spec := mustParse(t, podWatch("handlers: [log, notify]")+"handlers: [{name: notify, type: hook, workers: 2}, {name: idle, timeout: 1s}]")
	if diff := cmp.Diff(want, spec.Instances(), ignorePlaces); diff != "" {
		t.Error(diff)
	}
}

func TestDecodeConfigKeepsDefaults(t *testing.T) {
	got := settings{common: common{URL: "default"}}
	h := mustParse(t, podWatch()+"handlers: [{name: a, config: {period: 1m, children: [{count: 2}]}}]").Handlers[0]
	if err := h.DecodeConfig(&got); err != nil || got.URL != "default" || got.Period.Duration != time.Minute || got.Children[0].Count != 2 {
		t.Errorf("got %+v, %v", got, err)
	}
	wantLines(t, Handler{Config: []byte(`{"Hidden":"x"}`)}.DecodeConfig(&got), "config.Hidden: unknown field")
}

func TestCheckHandlersPlacesEveryProblem(t *testing.T) {
	spec := mustParse(t, podWatch("handlers: [lgo, notfy, needy]")+`handlers:
- name: notify
  type: hook
  config:
    URL: x
    period: 30
    headers: {a: 1.10}
    children:
    - count: many
      keep: yes
      kep: true
- {name: other, type: hok}
- {name: untyped}
- name: picky
  config:
    period: 1s
    url: ftp://x
`)
	errNeedy := errors.New("needs a url")
	err := spec.CheckHandlers([]string{"hook", "log", "needy", "picky"}, func(h Handler) error {
		if err := h.DecodeConfig(&settings{}); err != nil {
			return fmt.Errorf("wrapped: %w", err)
		}
		if h.Type == "picky" {
			return errors.Join(errors.New("url: must be http"), errors.New("too picky"))
		}
		return errNeedy
	})
	wantLines(t, err,
		`line 7: watches[0].handlers[0]: unknown handler "lgo"; did you mean "log"?`,
		`line 7: watches[0].handlers[1]: unknown handler "notfy"; did you mean "notify"?`,
		"line 7: watches[0].handlers[2]: handler needy: needs a url",
		`line 12: handlers[0].config.URL: unknown field; did you mean "url"?`,
		"line 13: handlers[0].config.period: must be a duration",
		"line 14: handlers[0].config.headers.a: must be a string; quote it",
		"line 16: handlers[0].config.children[0].count: must be a whole number",
		"line 17: handlers[0].config.children[0].keep: must be true or false",
		`line 18: handlers[0].config.children[0].kep: unknown field; did you mean "keep"?`,
		`line 19: handlers[1].type: unknown handler type "hok"; did you mean "hook"?`,
		`line 20: handlers[2].name: "untyped" is not a handler type`,
		"line 22: handlers[3].config: handler picky: too picky",
		"line 24: handlers[3].config: handler picky: url: must be http",
	)
	if !errors.Is(err, errNeedy) {
		t.Error("the factory's error is not wrapped")
	}
}

func TestDecodeConfigBoundsQuantities(t *testing.T) {
	var got struct {
		Size   *resource.Quantity  `json:"size"`
		Limits corev1.ResourceList `json:"limits"`
	}
	config := func(text string) Handler {
		return mustParse(t, podWatch()+"handlers: [{name: a, config: "+text+"}]").Handlers[0]
	}
	wantLines(t, config("{limits: {cpu: '1e1000000000'}, size: 1e-1000000000}").DecodeConfig(&got),
		"line 8: handlers[0].config.limits.cpu: a quantity's exponent must be between",
		"line 8: handlers[0].config.size: a quantity's exponent must be between")
	if err := config("{size: 1Ki, limits: {cpu: 0.5}}").DecodeConfig(&got); err != nil || got.Size.Value() != 1024 || got.Limits.Cpu().MilliValue() != 500 {
		t.Errorf("got %+v, %v", got, err)
	}
}
