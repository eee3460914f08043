package children_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

func TestChildrenStayWhileTheirSourceIsBrokenOrGone(t *testing.T) {
	r, dir := newHookRig(t, fromSpec), t.TempDir()
	write := func(name, spec string) {
		cluster.Must(t, cluster.ReplaceFile(filepath.Join(dir, name), []byte(testengine.Spec(r.fill(spec)))))
	}
	start := func() {
		r.Engine = testengine.Start(t, "", engine.Options{Config: r.proxy.Config, Registry: registry(), SpecPaths: []string{dir}})
		r.WaitSynced()
	}
	states := func(want string) {
		t.Helper()
		cluster.Eventually(t, func() error {
			var got []string
			for _, source := range r.Status().Sources {
				got = append(got, string(source.State))
			}
			return equal("the sources' states", strings.Join(got, " "), want)
		})
		r.settle()
	}
	// Both teams have the same parent, and children of the same kind.
	good := r.specFor(things, configMaps)
	other := strings.NewReplacer("parents", "others", "[NS], kind", "[other], kind", "name: NS", "name: other", "/sync", "/other").Replace(good)
	write("a.yaml", good)
	write("b.yaml", other)
	r.proxy = c.Proxy(t, c.Config)
	start()
	r.apply(parent("Thing", "p", "{sync: {children: ["+configMap("of-a", "1")+"]}, other: {children: ["+configMap("of-b", "1")+"]}}"))
	child := r.await("ConfigMap of-a")
	r.await("ConfigMap of-b")
	r.settle()

	// A copy of the spec, under the same handler name, would prune the child if it ran.
	r.Stop()
	write("a.yaml", strings.Replace(good, "updateStrategy", "updateStratgey", 1))
	write("c.yaml", strings.Replace(good, "/sync", "/none", 1))
	start()
	states("Refused Loaded Refused")
	r.patch("Thing p", "{spec: {none: {children: []}, other: {children: ["+configMap("of-b", "2")+"]}}}")
	r.await("ConfigMap of-b", has("2", "data", "k"))
	r.settle()
	r.untouched(child)

	cluster.Must(t, os.Remove(filepath.Join(dir, "c.yaml")))
	states("Refused Loaded")
	write("a.yaml", good)
	states("Loaded Loaded")
	r.untouched(child)

	cluster.Must(t, os.Remove(filepath.Join(dir, "a.yaml")))
	states("Loaded")
	r.untouched(child)
}
