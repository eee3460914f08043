package behaviour

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/watchwright/watchwright/crcache"
	"github.com/watchwright/watchwright/test/cluster"
)

func spillFiles(t *testing.T, dir string) []string {
	files, err := filepath.Glob(filepath.Join(dir, "*"))
	cluster.Must(t, err)
	return files
}

func (r *rig) large(name string) *corev1.ConfigMap {
	obj := r.configMap(name)
	obj.Data["pad"] = incompressible(100_000)
	return obj
}

// This test is not parallel, because it reads metrics.
func TestObjectsOnDisk(t *testing.T) {
	r := newSerialRig(t).scope("maxBytes: 32Ki")
	r.ours.SpillDir = t.TempDir()
	t.Cleanup(func() { equal(t, "files left", len(spillFiles(t, r.ours.SpillDir)), 0) })
	r.create(r.large("a"), r.large("b"))
	events := r.start().record()
	r.patch("a", `{"data": {"v": "2"}}`)
	last := events.expect("listed a:1", "listed b:1", "updated a:1>2")
	equal(t, "the event is whole", last.Data["pad"] == incompressible(100_000), true)
	equal(t, "the list", r.names(r), "a:2 b:1")
	equal(t, "live reads", r.liveReads(), 0)
	m, err := cluster.Gather(metrics.Registry)
	cluster.Must(t, err)
	equal(t, "within maxBytes", m.Sum("watchwright_watch_state", "kind", "ConfigMap", "state", "Synced"), 1)
	equal(t, "both are on disk", m.Sum("watchwright_spill_bytes") > 100_000, true)

	// A damaged file fails one read. The kind is then listed into memory, and its handlers hear of each object again.
	cluster.Must(t, os.Truncate(spillFiles(t, r.ours.SpillDir)[0], 0))
	if _, err := r.get("a"); err == nil || apierrors.IsNotFound(err) {
		t.Errorf("got %v, want an error that is not NotFound", err)
	}
	equal(t, "the next list", r.names(r), "a:2 b:1")
	events.expect("added a:2", "added b:1")
	awaitMetric(t, 1, "watchwright_spill_problem", "reason", "read")
}

func TestASpillDirThatIsMissingIsRefused(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "absent")
	if _, err := crcache.New(crcache.Options{SpillDir: dir})(c.Config, cache.Options{}); err == nil || !strings.Contains(err.Error(), dir) {
		t.Errorf("got %v, want an error that names the directory", err)
	}
}
