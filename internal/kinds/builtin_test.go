package kinds

import (
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
)

var update = flag.Bool("update", false, "rewrite builtin.txt")

func TestBuiltInKindsAreThoseOfClientGo(t *testing.T) {
	var lines []string
	for _, gv := range scheme.Scheme.PrioritizedVersionsAllGroups() {
		var kinds []string
		for kind, goType := range scheme.Scheme.KnownTypes(gv) {
			// The scheme also holds lists, options and watch events.
			if reflect.PointerTo(goType).Implements(reflect.TypeFor[metav1.Object]()) {
				kinds = append(kinds, kind)
			}
		}
		slices.Sort(kinds)
		lines = append(lines, strings.Join(append([]string{gv.String()}, kinds...), " ")+"\n")
		if !*update && (!IsBuiltInGroup(gv.Group) || !slices.Equal(BuiltIn(gv), kinds)) {
			t.Errorf("%s: built in: %t, with the kinds %v; want %v", gv, IsBuiltInGroup(gv.Group), BuiltIn(gv), kinds)
		}
	}
	slices.Sort(lines)
	want := strings.Join(lines, "")
	if *update {
		if err := os.WriteFile("builtin.txt", []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want, builtInTable); diff != "" {
		t.Errorf("builtin.txt is out of date; run go generate ./internal/kinds:\n%s", diff)
	}
	for _, group := range []string{"v1", "k8s.io", "jobset.x-k8s.io"} {
		if IsBuiltInGroup(group) {
			t.Errorf("%s counts as a built-in group", group)
		}
	}
}
