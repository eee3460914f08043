package watchconfig_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/watchconfig"
)

const digestSpec = `apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - {name: a, apiVersion: v1, kind: Pod, labelSelector: team, namespaces: [x, z], handlers: [h]}
  - {name: other, apiVersion: v1, kind: Node, handlers: [log]}
handlers:
  - name: h
    type: template
    config: {one: 1, two: [a]}
`

func TestDigestChangesOnlyWithAnEdit(t *testing.T) {
	// Users have written digests in their specs, so this value must hold in every release.
	const want = "ab4388dee0"
	for _, test := range []struct {
		old, replacement string
		isEdit           bool
	}{
		{"{one: 1, two: [a]}", "\n      two: ['a'] # a comment\n      one: 1", false},
		{"type: template", "type: template\n    workers: 2\n    confirm: always", false},
		{"name: a,", "name: b, metadataOnly: true, resync: 1m,", false},
		{"[x, z]", "[z, x]", false},
		{"kind: Node", "kind: Secret", false},
		{"one: 1", "one: 2", true},
		{"type: template", "type: hook", true},
		{"kind: Pod", "kind: Service", true},
		{"labelSelector: team", "labelSelector: taem", true},
		{"labelSelector: team", "annotationSelector: team", true},
		{"labelSelector: team", "labelSelector: team, fieldSelector: spec.nodeName=a", true},
		{"namespaces: [x, z]", "namespaceSelector: x", true},
		{"[x, z]", "[x]", true},
		{"handlers: [log]", "handlers: [log, h]", true},
	} {
		spec, err := watchconfig.Parse([]byte(strings.Replace(digestSpec, test.old, test.replacement, 1)))
		if err != nil {
			t.Fatal(err)
		}
		if got := spec.Instances()[0].Digest(spec.Watches); (got != want) != test.isEdit {
			t.Errorf("with %q the digest is %s; the original's is %s", test.replacement, got, want)
		}
	}
}

func TestConfirmIsADigestOrAlways(t *testing.T) {
	for confirm, valid := range map[string]bool{"always": true, "e123456789": true, "true": false, "DIGEST": false, "e12345678": false, "": false} {
		_, err := watchconfig.Parse([]byte(digestSpec + "    confirm: " + confirm))
		if (err == nil) != valid || err != nil && !strings.HasPrefix(err.Error(), "line 10: handlers[0].confirm: ") {
			t.Errorf("confirm: %s gives %v", confirm, err)
		}
	}
}

func TestASettingWithNoValueIsToldFromAWrittenNull(t *testing.T) {
	spec, err := watchconfig.Parse([]byte(strings.Replace(digestSpec, "{one: 1, two: [a]}", `
      written: null
      tilde: ~
      text: ""
      cut:
      list:
        - a: {b: }
        -`, 1)))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := fmt.Sprint(spec.Instances()[0].EmptySettings()), "[[cut] [list 0 a b] [list 1]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
