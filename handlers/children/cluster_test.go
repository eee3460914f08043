package children_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/engine"
	. "github.com/watchwright/watchwright/test/childrentest"
	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/test/cluster/testengine"
)

func TestExampleHandler(t *testing.T) {
	t.Parallel()
	r := NewScenario(t)
	c, ns := r.Cluster, r.NS
	registry := testengine.Registry(map[string]engine.Factory{"sites": newSites})
	_, withoutHeader, _ := strings.Cut(spec, "kind: WatchSpec\n")
	testengine.Start(t, withoutHeader, engine.Options{Config: c.Config, Registry: registry})

	for _, step := range []struct{ pages, want string }{{"{a: one, b: two}", "map[s-a:one s-b:two]"}, {"{a: changed}", "map[s-a:changed]"}} {
		c.MustApply(t, ns, "apiVersion: example.watchwright.dev/v1\nkind: Site\nmetadata: {name: s}\nspec: {pages: "+step.pages+"}")
		cluster.Eventually(t, func() error {
			list, err := c.Kube.CoreV1().ConfigMaps(ns).List(t.Context(), metav1.ListOptions{LabelSelector: "watchwright.dev/handler=sites"})
			cluster.Must(t, err)
			got := map[string]string{}
			for _, item := range list.Items {
				got[item.Name] = item.Data["index.txt"]
			}
			if fmt.Sprint(got) != step.want {
				return fmt.Errorf("got %v, want %s", got, step.want)
			}
			return nil
		})
	}
}
