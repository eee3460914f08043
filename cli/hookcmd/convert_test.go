package hookcmd

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"

	"github.com/watchwright/watchwright/engine"
	hookhandler "github.com/watchwright/watchwright/handlers/hook"
)

func run(t *testing.T, text string) (stdout, stderr string, err error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "in.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	var registry engine.Registry
	registry.Register("hook", hookhandler.New)
	var out, errOut bytes.Buffer
	root := &cobra.Command{SilenceErrors: true, SilenceUsage: true}
	Add(root, &registry)
	root.SetArgs([]string{"convert", file})
	root.SetOut(&out)
	root.SetErr(&errOut)
	err = root.ExecuteContext(t.Context())
	return out.String(), errOut.String(), err
}

func testdata(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestConvert(t *testing.T) {
	clean := testdata(t, "controllers.yaml")
	windows, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{"clean": clean, "UTF-16": windows, "CR": strings.ReplaceAll(clean, "\n", "\r"), "empty documents": "---\n# a\n---\n" + clean + "---\n"} {
		stdout, stderr, err := run(t, text)
		if err != nil || stdout != testdata(t, "spec.yaml") {
			t.Fatalf("%s: %v\n%s", name, err, stdout)
		}
		warnings := []string{
			"CompositeController pools: spec.parentResource.revisionHistory: is not carried over",
			"CompositeController pools: spec.hooks.sync.webhook.clientTLS: is not carried over: mount the Secret",
			"CompositeController pools: spec.hooks: the timeouts differ",
			"DecoratorController pools: spec.resources[0]: is left out",
			"DecoratorController pools: spec.hooks.customize: only the hook knows",
		}
		for _, want := range warnings {
			if !strings.Contains(stderr, want) || strings.Count(stderr, "\n") != len(warnings) {
				t.Fatalf("%s: want %d warnings, with %q:\n%s", name, len(warnings), want, stderr)
			}
		}
	}
}

func TestConvertWarns(t *testing.T) {
	_, stderr, err := run(t, strings.Replace(testdata(t, "controllers.yaml"), "generateSelector", "somethingNew", 1))
	if err != nil || !strings.Contains(stderr, "spec.somethingNew: is unknown") || !strings.Contains(stderr, "are not adopted") {
		t.Errorf("%v\n%s", err, stderr)
	}
}

func TestConvertShortensLongNames(t *testing.T) {
	long := strings.Repeat("a", 62) + "-b"
	stdout, _, err := run(t, strings.ReplaceAll(testdata(t, "controllers.yaml"), " name: pools\n", " name: "+long+"\n"))
	for _, want := range []string{"takeOver: " + long, "handlers: [" + long[:62] + "]", "handlers: [" + long[:61] + "-2]"} {
		if err != nil || !strings.Contains(stdout, want) {
			t.Errorf("no %q: %v\n%s", want, err, stdout)
		}
	}
}

func TestConvertPrintsASpecThatNeedsCorrecting(t *testing.T) {
	stdout, _, err := run(t, strings.Replace(testdata(t, "controllers.yaml"), "RollingRecreate", "Rolling", 1))
	if err == nil || !strings.Contains(err.Error(), `"Rolling" is not OnDelete`) || !strings.Contains(stdout, "updateStrategy: Rolling\n") {
		t.Errorf("%v\n%s", err, stdout)
	}
}

func TestConvertRefuses(t *testing.T) {
	good := testdata(t, "controllers.yaml")
	with := func(old, replacement string) string { return strings.Replace(good, old, replacement, 1) }
	for want, text := range map[string]string{
		"found no CompositeController":                      "",
		"in.yaml: yaml: line 16:":                           with("  generateSelector", "\tgenerateSelector"),
		"at line 11: it needs an apiVersion and a kind":     with("kind: CompositeController\n", ""),
		`"Compositecontroller" is neither`:                  with("CompositeController", "Compositecontroller"),
		"must be metacontroller.k8s.io/v1alpha1":            with("v1alpha1", "v1"),
		"pools: metadata.name: is given twice":              good + "---\n" + good,
		`the kind of "workerpools" in example.com/v1`:       with("plural: workerpools", "plural: others"),
		`spec.childResources[0]: the kind of "pod"`:         with("resource: pods", "resource: pod"),
		"spec.parentResource.labelSelecter: unknown field":  with("labelSelector", "labelSelecter"),
		"annotationSelector.matchLabels: unknown field":     with("matchAnnotations", "matchLabels"),
		`labelSelector: "Is" is not a valid label selector`: with("operator: Exists", "operator: Is"),
		"spec.hooks.sync: is required":                      with("    sync:", "    preUpdateChild:"),
		"spec.hooks.finalize: webhook needs a url":          with("{name: pools, namespace: tools}", "{name: pools}"),
		"cannot unmarshal bool":                             with(`status: "True"`, "status: True"),
		`metadata.name "Pools" is not`:                      with("name: pools", "name: Pools"),
	} {
		if stdout, _, err := run(t, text); err == nil || !strings.Contains(err.Error(), want) || stdout != "" {
			t.Errorf("got %v, want %q\n%s", err, want, stdout)
		}
	}
}
