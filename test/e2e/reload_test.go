package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

const (
	configMapsSpec = `
watches:
  - {name: configmaps, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], handlers: [first]}`
	watchSecrets = `
  - {name: secrets, apiVersion: v1, kind: Secret, namespaces: [$NS], metadataOnly: true, handlers: [first]}`
)

func TestBrokenSpecKeepsTheLastGoodOne(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.run(configMapsSpec)
	r.proxy.Reset()
	for i, broken := range []struct{ spec, says string }{
		{"watches: [", "not valid YAML"},
		{configMapsSpec + watchSecrets + "\n  - {name: x, apiVersion: v1, kind: Pod, labelSelectr: a}", "labelSelector"},
		{configMapsSpec + watchSecrets + "\n  - {name: x, apiVersion: v1, kind: Pod, handlers: [secnod]}", "second"},
	} {
		before := r.Status().ReloadError
		r.WriteSpec(r.expand(broken.spec))
		r.until("the spec is refused", func() bool { return r.Status().ReloadError != before })
		contains(t, "the reload error", r.Status().ReloadError, broken.says)
		r.until("the reason is logged", func() bool { return strings.Contains(r.Log(), broken.says) })
		equal(t, "reload_success", r.Metrics().Sum("watchwright_reload_success"), 0)
		cluster.Must(t, r.Ready())
		r.expect(r.object("ConfigMap", fmt.Sprint("still-", i)).GetName())
	}
	r.noRequests(cluster.On("", "secrets"))

	r.WriteSpec(r.expand(configMapsSpec + watchSecrets))
	r.WaitState("secrets", engine.Synced)
	equal(t, "reload error", r.Status().ReloadError, "")
	equal(t, "reload_success", r.Metrics().Sum("watchwright_reload_success"), 1)
	r.noRequests(listsOf("configmaps"))
}

func TestKubeletSwapAddsAKind(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.object("Secret", "s")
	dir, version := t.TempDir(), 0
	swap := func(spec string) {
		old := fmt.Sprint("..v", version)
		version++
		next := fmt.Sprint("..v", version)
		cluster.Must(t, os.Mkdir(filepath.Join(dir, next), 0o700))
		cluster.Must(t, os.WriteFile(filepath.Join(dir, next, "spec.yaml"), []byte(testengine.Spec(r.expand(spec))), 0o600))
		cluster.Must(t, os.Symlink(next, filepath.Join(dir, "..data_tmp")))
		cluster.Must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		cluster.Must(t, os.RemoveAll(filepath.Join(dir, old)))
	}
	swap(configMapsSpec)
	r.options.SpecFile = filepath.Join(dir, "spec.yaml")
	cluster.Must(t, os.Symlink("..data/spec.yaml", r.options.SpecFile))
	r.run("")

	swap(configMapsSpec + watchSecrets)
	r.expect("s")
	swap(configMapsSpec)
	r.until("the watch on Secrets is closed", func() bool { return r.proxy.OpenWatches(cluster.On("", "secrets")) == 0 })
	equal(t, "series of the removed watch", len(r.Metrics().Select("watchwright_cache_objects", "watch", "secrets")), 0)
}

func TestSharedInformerOutlivesItsFirstEntry(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	const stays = `
  - {name: stays, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], labelSelector: "a,b", handlers: [first]}`
	r.run(`
watches:
  - {name: goes, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], labelSelector: "b,a", handlers: [second]}` + stays)
	r.object("ConfigMap", "before", "labels: {a: x, b: x}")
	r.second.wait("before")
	r.expect("before")
	equal(t, "open watches", r.proxy.OpenWatches(nil), 1)
	r.proxy.Reset()

	r.load("watches:" + stays)
	r.until("the first entry is gone", func() bool { return r.Watch("goes").Name == "" })
	r.object("ConfigMap", "after", "labels: {a: x, b: x}")
	r.expect("after")
	equal(t, "reconciles of the removed handler", r.second.count("after"), 0)
	r.noRequests(cluster.Lists)
}

func selectorSpec(colour string) string {
	return `
watches:
  - {name: steady, apiVersion: v1, kind: Secret, namespaces: [$NS], handlers: [second]}
  - {name: changing, apiVersion: v1, kind: ConfigMap, namespaces: [$NS], labelSelector: colour=` + colour + `, handlers: [first]}`
}

func selects(selector string) cluster.Match {
	return func(q cluster.Request) bool { return q.Query.Get("labelSelector") == selector }
}

func TestChangedWatchServesUntilItsReplacementSyncs(t *testing.T) {
	t.Parallel()
	r := newRecordedEngine(t)
	r.object("ConfigMap", "blue", "labels: {colour: blue}")
	r.run(selectorSpec("red"))
	release := r.proxy.HoldEvents(selects("colour=blue"))
	unblock := make(chan struct{})
	r.proxy.Inject(cluster.Fault{Match: selects("colour=blue"), Before: func(cluster.Request) { <-unblock }})
	r.load(selectorSpec("blue"))
	r.until("the replacement has started", func() bool { return r.proxy.Count(selects("colour=blue")) > 0 })
	r.object("ConfigMap", "red", "labels: {colour: red}")
	r.expect("red")

	close(unblock)
	release()
	r.first.wait("blue")
	r.until("the old watch is closed", func() bool { return r.proxy.OpenWatches(selects("colour=red")) == 0 })
	equal(t, "false deletes", r.first.count("red gone"), 0)
}

// Not parallel: it counts this process's goroutines.
func TestHundredReloadsLeakNothing(t *testing.T) {
	r := newRecordedEngine(t)
	r.object("Secret", "s")
	colours := []string{"red", "blue"}
	for _, colour := range colours {
		r.object("ConfigMap", colour, "labels: {colour: "+colour+"}")
	}
	r.run(selectorSpec("blue"))
	r.proxy.Reset()
	reload := func(i int, wait bool) {
		r.first.reset()
		r.load(selectorSpec(colours[i%2]))
		if wait {
			r.first.wait(colours[i%2])
			r.until("the old watch is closed", func() bool { return r.proxy.OpenWatches(selects("colour="+colours[(i+1)%2])) == 0 })
		}
	}
	counts := func() (goroutines, series int) {
		r.until("two watches are open", func() bool { return r.proxy.OpenWatches(nil) == 2 })
		r.WaitIdle()
		m := r.Metrics() // a cancelled request adds a status code, which is no leak
		return runtime.NumGoroutine(), len(m) - len(m.Select("watchwright_api_requests_total"))
	}
	reload(0, true)
	reload(1, true)
	goroutines, series := counts()

	for i := range 100 {
		reload(i, i < 60) // the last come too fast for any to sync
	}
	r.object("ConfigMap", "last", "labels: {colour: blue}")
	r.first.wait("last")
	cluster.Eventually(t, func() error {
		if g, s := counts(); g > goroutines || s != series {
			return fmt.Errorf("%d goroutines and %d series, from %d and %d", g, s, goroutines, series)
		}
		return nil
	})
	r.noRequests(listsOf("secrets"))
	equal(t, "reconciles of the unchanged handler", r.second.count("s"), 1)
}
