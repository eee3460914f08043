package watchconfig_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/watchconfig"
)

const declaresSite = `apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
kinds:
  - apiVersion: example.com/v1
    kind: Site
    spec:
      size: integer
watches:
  - {name: sites, apiVersion: example.com/v1, kind: Site, handlers: [log, a, b]}
handlers:
  - {name: a, type: template}
  - {name: b, type: template}
`

func TestMistakesInKinds(t *testing.T) {
	for _, test := range [][3]string{
		{"integer", "intger", `line 7: kinds[0].spec.size: unknown type "intger"; did you mean "integer"?`},
		{"example.com/v1\n", "apps/v1\n", "line 4: kinds[0].apiVersion: must have a domain of your own"},
		{"example.com/v1\n", "x.k8s.io/v1\n", "line 4: kinds[0].apiVersion: must have a domain of your own"},
		{"example.com/v1,", "example.com/v2,", "line 9: watches[0].apiVersion: kinds[0] declares this kind in example.com/v1"},
		{"    spec:", "    scope: cluster\n    spec:", "line 6: kinds[0].scope: must be Namespaced or Cluster"},
		{"    spec:", "    plural: Sites\n    spec:", `line 6: kinds[0].plural: "Sites" is not a valid name`},
		{"    spec:", "    additionalPrinterColumns: [{name: A, type: text, jsonPath: .a}]\n    spec:", "additionalPrinterColumns[0].type: must be string"},
		{"watches:", "  - {apiVersion: example.com/v2, kind: Site}\nwatches:", "line 8: kinds[1].kind: its name or its plural is already at kinds[0]"},
	} {
		if _, err := watchconfig.Parse([]byte(strings.Replace(declaresSite, test[0], test[1], 1))); !strings.Contains(fmt.Sprint(err), test[2]) {
			t.Errorf("with %q: got %v, want %s", test[1], err, test[2])
		}
	}
}

func TestTwoSpecsCannotDeclareOneKind(t *testing.T) {
	spec, err := watchconfig.ParseNamed("a.yaml", []byte(declaresSite))
	if err != nil {
		t.Fatal(err)
	}
	if err := spec.CheckNames(spec); !strings.Contains(fmt.Sprint(err), `the kind "Site" is already declared at a.yaml:5`) {
		t.Error(err)
	}
}

func TestOneHandlerOfATypeReportsReady(t *testing.T) {
	for _, test := range []struct {
		from, to string
		want     []string
	}{
		{want: []string{"a", "log"}},
		{"b, type: template", "b, type: template, config: {readyCondition: Ready}", []string{"log"}},
		{"b, type: template", "b, type: template, config: {status: {conditions: [{type: Ready}]}}", []string{"log"}},
		{"watches:", "watches:\n  - {name: maps, apiVersion: v1, kind: ConfigMap, handlers: [a]}", []string{"b", "log"}},
	} {
		spec, err := watchconfig.Parse([]byte(strings.Replace(declaresSite, test.from, test.to, 1)))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, h := range spec.Instances() {
			if h.ReportsReady() {
				got = append(got, h.Name)
			}
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("with %q: got %v, want %v", test.to, got, test.want)
		}
	}
}
