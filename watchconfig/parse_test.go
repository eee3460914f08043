package watchconfig

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"sigs.k8s.io/yaml"
)

const header = "apiVersion: watchwright.dev/v1alpha1\nkind: WatchSpec\nwatches:\n"

// podWatch is a spec whose extra fields start on line 7.
func podWatch(fields ...string) string {
	return header + "- name: pods\n  apiVersion: v1\n  kind: Pod\n  " + strings.Join(fields, "\n  ") + "\n"
}

var ignorePlaces = cmpopts.IgnoreUnexported(Spec{}, Handler{})

func mustParse(t testing.TB, text string) *Spec {
	t.Helper()
	spec, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func fullSpec(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEveryFieldInEverySpelling(t *testing.T) {
	deployment := func(o Owner) *Owner { o.APIVersion, o.Kind = "apps/v1", "Deployment"; return &o }
	want := &Spec{
		Watches: []Watch{{
			Name: "pods", APIVersion: "v1", Kind: "Pod",
			LabelSelector: "!legacy,app,tier in (db,web),v=1.10", FieldSelector: "status.phase!=Failed", Namespaces: []string{"a", "b"},
			Fields: []string{"status.phase", `data["tls.crt"]`}, Indexes: []string{"status.phase"}, MaxBytes: 64 << 20,
			Owner: deployment(Owner{Through: []Hop{{"apps/v1", "ReplicaSet"}}}), Backfill: &Backfill{Label: "app"},
			When: "oldObject == null", Optional: true, Resync: 90 * time.Minute, Handlers: []string{"log", "notify"},
		}, {
			Name: "secrets", APIVersion: "v1", Kind: "Secret", LabelSelector: "!b,a=1", AnnotationSelector: "example.com/share=yes", NamespaceSelector: "team=ml",
			MetadataOnly: true, DropManagedFields: true, Owner: deployment(Owner{Annotation: "example.com/owner"}),
		}, {
			Name: "services", APIVersion: "v1", Kind: "Service", Owner: deployment(Owner{Label: "app"}), Handlers: []string{"log", "notify"},
		}},
		Handlers: []Handler{{
			Name: "notify", Type: "hook", Workers: 4, Timeout: 30 * time.Second, Confirm: "e123456789",
			Config: json.RawMessage(`{"big":9007199254740993,"list":[1.5,true,null],"text":"é😀","url":"http://notify.tools/sync"}`),
		}},
	}
	plain := fullSpec(t)
	compact, err := yaml.YAMLToJSON([]byte(plain))
	if err != nil {
		t.Fatal(err)
	}
	tabbed, err := json.MarshalIndent(json.RawMessage(compact), "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + plain)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"plain":          plain,
		"CRLF":           strings.ReplaceAll(plain, "\n", "\r\n"),
		"BOM":            "\ufeff" + plain,
		"UTF-16":         string(wide),
		"document marks": "---\n# nothing\n---\n" + plain + "...\n---\n",
		"JSON":           string(compact),
		"JSON with tabs": "\ufeff" + string(tabbed),
		"JSON escapes":   strings.NewReplacer("😀", `\ud83d\ude00`, "/", `\/`).Replace(string(compact)),
	} {
		t.Run(name, func(t *testing.T) {
			got := mustParse(t, text)
			if diff := cmp.Diff(want, got, ignorePlaces); diff != "" {
				t.Error(diff)
			}
			if !reflect.DeepEqual(want.Watches, got.Watches) {
				t.Error("watches differ by their place in the file")
			}
		})
	}
}

func TestTextStaysAsWritten(t *testing.T) {
	w := mustParse(t, podWatch("labelSelector: {matchLabels: {a: no, b: 010, c: 1.10}}", "namespaces: [010, no]", "optional: yes")).Watches[0]
	if w.LabelSelector != "a=no,b=010,c=1.10" || fmt.Sprint(w.Namespaces) != "[010 no]" || !w.Optional {
		t.Errorf("got %+v", w)
	}
}

// mistakes maps a spec to the start of its one problem.
var mistakes = map[string]string{
	"":                             "the spec is empty",
	"# a comment\n---\n":           "the spec is empty",
	"- a":                          "line 1: must be a mapping, not a list",
	header:                         "line 3: watches: has no value",
	header + "- x\n":               `line 4: watches[0]: must be a mapping, not "x"`,
	header + " []\n---\na: b":      "line 6: a second document",
	"kind: ConfigMap\ndata: {}":    "line 1: kind: this is a ConfigMap",
	"kind: WatchSpec\nwatches: []": "line 1: apiVersion: is required",
	strings.Replace(podWatch(), "Spec", "spec", 1):         `line 2: kind: must be WatchSpec, not "Watchspec"`,
	strings.Replace(podWatch(), "  kind", "  Kind", 1):     `line 6: watches[0].Kind: unknown field; did you mean "kind"?`,
	strings.Replace(podWatch(), "Pod", "pods", 1):          "line 6: watches[0].kind: must be a kind",
	strings.Replace(podWatch(), ": v1", ": apps", 1):       "line 5: watches[0].apiVersion: must be a lower-case group and version",
	strings.Replace(podWatch(), ": v1", ": core/v1", 1):    `line 5: watches[0].apiVersion: the core group has no name; did you mean "v1"?`,
	strings.Replace(podWatch(), "pods", "my pods", 1):      `line 4: watches[0].name: "my pods" is not a valid name`,
	podWatch() + "- {name: pods, apiVersion: v1, kind: A}": `line 8: watches[1].name: "pods" is already at watches[0].name`,

	"```yaml\n" + podWatch():                      "line 1: not valid YAML: found character that cannot start any token; remove the Markdown fence",
	strings.Replace(podWatch(), " ", "\u00a0", 1): "line 1: not valid YAML: mapping values are not allowed in this context; the line holds a no-break space",

	podWatch("labelSelecter: a"):                 `line 7: watches[0].labelSelecter: unknown field; did you mean "labelSelector"?`,
	podWatch("kind: Pod"):                        "line 7: watches[0].kind: given twice; the first is on line 6",
	podWatch("labelSelector: !managed"):          `line 7: watches[0].labelSelector: YAML reads an unquoted "!" as a tag and drops it; quote`,
	podWatch("labelSelector: ! managed"):         "line 7: watches[0].labelSelector: YAML reads",
	podWatch("labelSelector: &s ! managed"):      "line 7: watches[0].labelSelector: YAML reads",
	podWatch("labelSelector: !a,b"):              "line 7: watches[0].labelSelector: YAML reads",
	podWatch("when: !has(object.spec)"):          "line 7: watches[0].when: YAML reads",
	podWatch("when: ! (true)"):                   "line 7: watches[0].when: YAML reads",
	podWatch("when: !object.a && true"):          "line 7: not valid YAML: did not find expected alphabetic or numeric character; quote",
	podWatch("when: true ? true : false"):        "line 7: not valid YAML: mapping values are not allowed in this context; quote",
	podWatch("when: objet.a"):                    "line 7: watches[0].when: at column 1 of the expression: undeclared reference",
	podWatch("labelSelector:"):                   "line 7: watches[0].labelSelector: has no value",
	podWatch("labelSelector: 'a: b'"):            `line 7: watches[0].labelSelector: "a: b" is not a selector`,
	podWatch("labelSelector: {app: web}"):        "line 7: watches[0].labelSelector.app: unknown field; expected one of: matchExpressions, matchLabels",
	podWatch("labelSelector:", "  matchLabels:"): "line 8: watches[0].labelSelector.matchLabels: has no value",
	podWatch("fieldSelector: status.phase"):      "line 7: watches[0].fieldSelector: \"status.phase\" is not a selector",
	podWatch("fieldSelector: a= b"):              "line 7: watches[0].fieldSelector: \"a= b\" must be field=value terms with no space",
	podWatch("namespaces: []"):                   "line 7: watches[0].namespaces: is empty",
	podWatch("namespaces: prod"):                 `line 7: watches[0].namespaces: must be a list, as in ["prod"]`,
	podWatch("namespaces:", "- a", "- '*'"):      `line 9: watches[0].namespaces[1]: "*" is not a namespace's name`,
	podWatch("handlers: [log, log]"):             `line 7: watches[0].handlers[1]: "log" is already at`,
	podWatch("metadataOnly: ture"):               `line 7: watches[0].metadataOnly: must be true or false, not "ture"`,
	podWatch("maxBytes: 64m"):                    "line 7: watches[0].maxBytes: must be a number of bytes",
	podWatch("maxBytes: 1e99"):                   "line 7: watches[0].maxBytes: must be a number of bytes",
	podWatch("resync: 30"):                       "line 7: watches[0].resync: must be a duration",
	podWatch("resync: 1ms"):                      "line 7: watches[0].resync: must be at least",
	podWatch("fields: ['a[0]']"):                 "line 7: watches[0].fields[0]: at column 2",
	podWatch("owner: {kind: Job}"):               "line 7: watches[0].owner.apiVersion: is required",
	podWatch("owner: *nothing"):                  "line 7: not valid YAML: unknown anchor",
	podWatch("optional: true") + "\tresync: 1s":  "line 8: not valid YAML: found a tab character that violates indentation; indent with spaces",
	podWatch("optional: true") + " resync: 1s\n": "line 8: not valid YAML",
	podWatch("owner: &a {owner: *a}"):            "line 7: the spec nests deeper",

	podWatch("labelSelector: {matchLabels: {a.b/c: 'x y'}}"):                                           `line 7: watches[0].labelSelector.matchLabels["a.b/c"]: "x y" is not a label value`,
	podWatch("labelSelector: {matchExpressions: [{key: a, operator: Exist}]}"):                         `line 7: watches[0].labelSelector.matchExpressions[0].operator: unknown operator "Exist"; did you mean "Exists"?`,
	podWatch("labelSelector: {matchExpressions: [{key: a, operator: In}]}"):                            "line 7: watches[0].labelSelector.matchExpressions[0].values: In needs",
	podWatch("namespaces: [a]", "namespaceSelector: b"):                                                "line 8: watches[0].namespaceSelector: cannot be used with namespaces",
	podWatch("metadataOnly: true", "fields: [spec]"):                                                   "line 8: watches[0].fields: cannot be used with metadataOnly",
	podWatch("metadataOnly: true", "indexes: [spec.nodeName]"):                                         `line 8: watches[0].indexes[0]: "spec.nodeName" is not cached`,
	podWatch("owner: {apiVersion: v1, kind: A, label: a, annotation: b}"):                              "line 7: watches[0].owner.label: give at most one",
	podWatch("backfill: {label: a}", "labelSelector: a"):                                               "line 7: watches[0].backfill: needs an owner",
	podWatch("backfill: {label: a}", "owner: {apiVersion: v1, kind: A}", "labelSelector: '!a'"):        "line 7: watches[0].backfill.label: the labelSelector must ask",
	podWatch("backfill: {label: a}", "owner: {apiVersion: v1, kind: A, label: b}", "labelSelector: a"): "line 7: watches[0].backfill: needs an owner that is found by owner references",
	podWatch() + "handlers: [{name: a, workers: 0}]":                                                   "line 8: handlers[0].workers: must be a whole number above zero",
	podWatch() + "handlers: [{name: a, workers: 2000}]":                                                "line 8: handlers[0].workers: must be from 1 to 1024",
	podWatch() + "handlers: [{name: a, config: {pin: 010}}]":                                           `line 8: handlers[0].config.pin: "010" can be read in more than one way`,
	podWatch() + "handlers: [{name: a, config: {rule: !x y}}]":                                         "line 8: handlers[0].config.rule: YAML reads",
}

func TestOneMistakeIsOneProblem(t *testing.T) {
	for text, want := range mistakes {
		spec, err := Parse([]byte(text))
		if spec != nil || err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\n got: %v\nwant: %s", text, err, want)
		}
	}
}

func TestLoadListsEveryProblemInOrder(t *testing.T) {
	file := filepath.Join(t.TempDir(), "spec.yaml")
	write(t, file, podWatch("namespaces: [A]", "resinc: 1m", "when: !x"))
	_, err := Load(file)
	wantLines(t, err, file+":7: watches[0].namespaces[0]: ", file+":8: watches[0].resinc: ", file+":9: watches[0].when: ")
}

func wantLines(t *testing.T, err error, prefixes ...string) {
	t.Helper()
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != len(prefixes) {
		t.Fatalf("want %d problems, got:\n%v", len(prefixes), err)
	}
	for i, prefix := range prefixes {
		if !strings.HasPrefix(lines[i], prefix) {
			t.Errorf("\n got: %s\nwant: %s", lines[i], prefix)
		}
	}
}

func TestLimits(t *testing.T) {
	laughs := "a0: &a0 []\n"
	for i := 1; i < 25; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i, i-1)
	}
	for name, c := range map[string][2]string{
		"file":        {podWatch("#" + strings.Repeat("x", maxFileBytes)), "larger than the limit of 1 MiB"},
		"long alias":  {"a: &a " + strings.Repeat("x", 50_000) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "aliases written out"},
		"deep alias":  {laughs, "aliases written out"},
		"nesting":     {strings.Repeat("[", 100) + strings.Repeat("]", 100), "nests deeper"},
		"watches":     {header + strings.Repeat("- {}\n", 1001), "the limit is 1000"},
		"many errors": {header + strings.Repeat("- {}\n", 1000), "stopped after 100 problems"},
	} {
		if _, err := Parse([]byte(c[0])); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%s: got %.200v, want %s", name, err, c[1])
		}
	}
}

func TestValidateValuesBuiltInGo(t *testing.T) {
	good := Watch{Name: "hook/deployments.apps", APIVersion: "apps/v1", Kind: "Deployment"}
	if err := good.Validate(); err != nil {
		t.Error(err)
	}
	wantLines(t, Watch{Name: "a", APIVersion: "v1", MaxBytes: -1}.Validate(), "kind: is required", "maxBytes: must be above zero")
	spec := Spec{Watches: []Watch{good}, Handlers: []Handler{{Name: "a", Timeout: -1, Config: []byte("{")}}}
	wantLines(t, spec.Validate(), "watches[0].name: ", "handlers[0].timeout: ", "handlers[0].config: is not JSON")
}
