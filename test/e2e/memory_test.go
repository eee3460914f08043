//go:build memory

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

// Annotations are metadata, so even a metadata list of these strangers is 300 MB.
func TestBackfillMemoryBesideHugeAnnotations(t *testing.T) {
	const strangers, size, limit = 1500, 200 << 10, 110 << 20
	r := newRecordedEngine(t)
	for i := range strangers {
		_, err := c.Kube.CoreV1().ConfigMaps(r.ns).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprint("stranger-", i), Annotations: map[string]string{"filler": strings.Repeat("x", size)},
		}}, metav1.CreateOptions{})
		cluster.Must(t, err)
	}
	child := r.object("ConfigMap", "zz-child", ownedBy(r.object("Parent", "top")))

	w := r.startBinary(backfillSpec("log"))
	metrics := waitBackfillOf(t, w)
	r.onlyLabelled(child, "top")
	equal(t, "objects scanned", metrics.Sum("watchwright_backfill_objects_total", "result", "scanned"), strangers+1)
	peak, err := w.PeakRSS()
	cluster.Must(t, err)
	t.Logf("peak resident memory: %d MiB", peak>>20)
	if peak > limit {
		t.Errorf("that is over %d MiB", limit>>20)
	}
}
