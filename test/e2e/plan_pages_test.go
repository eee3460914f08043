package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

// No other test makes PodTemplates, so the whole kind is known.
func TestPlanReadsAKindOnceInPagesSizedByBytes(t *testing.T) {
	t.Parallel()
	ns, proxy := c.Namespace(t), c.Proxy(t, c.Config)
	create := func(prefix string, count, bytes int) {
		for i := range count {
			_, err := c.Kube.CoreV1().PodTemplates(ns).Create(t.Context(), &corev1.PodTemplate{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(prefix, i), Labels: map[string]string{"odd": fmt.Sprint(i % 2)}},
				Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
					Containers: []corev1.Container{{Name: "a", Image: "a", Args: []string{strings.Repeat("a", bytes)}}},
				}},
			}, metav1.CreateOptions{})
			cluster.Must(t, err)
		}
	}
	want := func(w watchconfig.Watch, objects, unscoped int, limits string) {
		t.Helper()
		proxy.Reset()
		w.Name, w.APIVersion, w.Kind = "w", "v1", "PodTemplate"
		plans, err := engine.Plan(t.Context(), proxy.Config, &watchconfig.Spec{Watches: []watchconfig.Watch{w}}, nil)
		cluster.Must(t, err)
		var sent []string
		for _, req := range proxy.Requests(cluster.On("list", "podtemplates")) {
			sent = append(sent, req.Query.Get("limit"))
		}
		if plans[0].Objects != objects || plans[0].UnscopedObjects != unscoped || strings.Join(sent, " ") != limits {
			t.Errorf("%+v took pages of %v; want %d of %d objects, in pages of %s", plans[0], sent, objects, unscoped, limits)
		}
	}
	create("small-", 240, 1)
	want(watchconfig.Watch{}, 240, 240, "32 64 128 256")
	want(watchconfig.Watch{LabelSelector: "odd=1", Namespaces: []string{ns}, MaxBytes: 1}, 120, 240, "32 64 128 256")
	want(watchconfig.Watch{Namespaces: []string{"default"}}, 0, 240, "32 64 128 256")
	want(watchconfig.Watch{FieldSelector: "metadata.name=small-0"}, 1, 240, "32 64 128 256 32")
	create("large-", 32, 200<<10)
	want(watchconfig.Watch{}, 272, 272, "32 10 20 40 80 160")
}
