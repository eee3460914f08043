package watchconfig

import (
	"encoding/json"
	"testing"
)

// The name of an on-demand watch ends in a hash of this JSON, and is a metric's label. A new field of Watch or Owner
// therefore needs omitempty, and existing fields must keep their names and their order.
func TestJSONOfAWatchIsStable(t *testing.T) {
	got, err := json.Marshal(Watch{
		APIVersion: "v1", Kind: "ConfigMap", LabelSelector: "a=b", MetadataOnly: true,
		Owner: &Owner{APIVersion: "example.com/v1", Kind: "Site", Annotation: "parent"},
	})
	const want = `{"Name":"","APIVersion":"v1","Kind":"ConfigMap","LabelSelector":"a=b","FieldSelector":"","Namespaces":null,` +
		`"NamespaceSelector":"","MetadataOnly":true,"Fields":null,"MaxBytes":0,` +
		`"Owner":{"APIVersion":"example.com/v1","Kind":"Site","Through":null,"Annotation":"parent","Label":""},` +
		`"Backfill":null,"When":"","Optional":false,"Resync":0,"Handlers":null}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}
