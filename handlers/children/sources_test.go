package children_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/engine"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

func TestChildrenStayWhileTheirSourceIsBrokenOrGone(t *testing.T) {
	r, dir := NewHookScenario(t, FromSpec), t.TempDir()
	write := func(name, spec string) {
		cluster.Must(t, cluster.ReplaceFile(filepath.Join(dir, name), []byte(testengine.Spec(r.Fill(spec)))))
	}
	start := func() {
		r.Engine = testengine.Start(t, "", engine.Options{Config: r.Proxy.Config, Registry: Registry(), SpecPaths: []string{dir}})
		r.WaitSynced()
	}
	states := func(want string) {
		t.Helper()
		cluster.Eventually(t, func() error {
			var got []string
			for _, source := range r.Status().Sources {
				got = append(got, string(source.State))
			}
			return Equal("the sources' states", strings.Join(got, " "), want)
		})
		r.Settle()
	}
	// Both teams have the same parent, and children of the same kind.
	good := r.SpecFor(Things, ConfigMaps)
	other := strings.NewReplacer("parents", "others", "[NS], kind", "[other], kind", "name: NS", "name: other", "/sync", "/other").Replace(good)
	write("a.yaml", good)
	write("b.yaml", other)
	r.Proxy = r.Cluster.Proxy(t, r.Cluster.Config)
	start()
	r.Apply(Parent("Thing", "p", "{sync: {children: ["+ConfigMap("of-a", "1")+"]}, other: {children: ["+ConfigMap("of-b", "1")+"]}}"))
	child := r.Await("ConfigMap of-a")
	r.Await("ConfigMap of-b")
	r.Settle()

	// A copy of the spec, under the same handler name, would prune the child if it ran.
	r.Stop()
	write("a.yaml", strings.Replace(good, "updateStrategy", "updateStratgey", 1))
	write("c.yaml", strings.Replace(good, "/sync", "/none", 1))
	start()
	states("Refused Loaded Refused")
	r.Patch("Thing p", "{spec: {none: {children: []}, other: {children: ["+ConfigMap("of-b", "2")+"]}}}")
	r.Await("ConfigMap of-b", Has("2", "data", "k"))
	r.Settle()
	r.Untouched(child)

	cluster.Must(t, os.Remove(filepath.Join(dir, "c.yaml")))
	states("Refused Loaded")
	write("a.yaml", good)
	states("Loaded Loaded")
	r.Untouched(child)

	cluster.Must(t, os.Remove(filepath.Join(dir, "a.yaml")))
	states("Loaded")
	r.Untouched(child)
}
