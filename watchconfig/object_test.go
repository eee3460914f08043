package watchconfig

import (
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

func TestCRDFilesAreUpToDate(t *testing.T) {
	want, err := CRD()
	must(t, err)
	for _, file := range []string{"../deploy/crds/watchspecs.yaml", "../deploy/chart/files/watchspecs.yaml"} {
		if got, err := os.ReadFile(file); err != nil || string(got) != string(want) {
			t.Errorf("%s is out of date (%v); run make schema", file, err)
		}
	}
}

func TestAnExportedObjectIsTheSameSpecWithAStableStoredName(t *testing.T) {
	const fields = `"apiVersion": "watchwright.dev/v1alpha1", "kind": "WatchSpec", "serviceAccountName": "sa", "watches": [], "handlers": [{"name": "copy"}]`
	object, err := ParseObject(types.NamespacedName{Namespace: "team-a", Name: "copier"}, []byte("{"+fields+"}"))
	must(t, err)
	exported, err := Parse([]byte("{" + fields + `, "metadata": {"name": "copier", "namespace": "team-a", "uid": "1", "labels": {"a": "b"}}, "status": {"objects": 1}}`))
	must(t, err)
	for _, spec := range []*Spec{object, exported} {
		if got := spec.Account() + " " + spec.Instances()[0].StoredName(); got != "system:serviceaccount:team-a:sa copy.rghyeg62q2cd42r3lowg" {
			t.Errorf("the account and the stored name are %s", got)
		}
	}
}

func TestMistakesInTheFieldsOfAnObject(t *testing.T) {
	for fields, want := range map[string]string{
		"serviceAccountName: sa":                                        "metadata.name: is required",
		"serviceAccountName: sa\nmetadata: {name: a, namepsace: b}":     "metadata.namepsace: unknown field",
		"serviceAccountName: 'b:sa'\nmetadata: {name: a}":               "is not a valid name",
		"serviceAccountName:\nmetadata: {name: a}":                      "serviceAccountName: has no value",
		"serviceAccountName: ''\nmetadata: {name: a}":                   "serviceAccountName: is empty",
		"serviceAccountName: sa\nmetadata: {name: a}\nonRemoval: prune": "must be Release or Prune",
		"onRemoval: Prune":                                              "needs a serviceAccountName",
	} {
		if _, err := Parse([]byte("apiVersion: " + APIVersion + "\nkind: WatchSpec\nwatches: []\n" + fields)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", fields, err, want)
		}
	}
}
