package ondemand

import (
	"testing"

	"github.com/watchwright/watchwright/watchconfig"
)

// The name of an on-demand watch ends in a hash of this text, and is a metric's label.
func TestWhatANameHashesIsStable(t *testing.T) {
	got := hashInput(watchconfig.Watch{
		APIVersion: "v1", Kind: "ConfigMap", LabelSelector: "a=b", MetadataOnly: true,
		Owner: &watchconfig.Owner{APIVersion: "example.com/v1", Kind: "Site", Annotation: "parent"},
	})
	const want = `{"Name":"","APIVersion":"v1","Kind":"ConfigMap","LabelSelector":"a=b","FieldSelector":"","Namespaces":null,` +
		`"NamespaceSelector":"","MetadataOnly":true,"Fields":null,"MaxBytes":0,` +
		`"Owner":{"APIVersion":"example.com/v1","Kind":"Site","Through":null,"Annotation":"parent","Label":""},` +
		`"Backfill":null,"When":"","Optional":false,"Resync":0,"Handlers":null}`
	if string(got) != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}
