//go:build interop

package deploy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/watchwright/watchwright/test/cluster"
)

func TestWithHelmChartAndOverlayRunWatchSpecs(t *testing.T) {
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	roles, err := printed(t, binary, "rbac", "--watch-specs", "--leader-elect")
	cluster.Must(t, err)
	want := takePermissions(t, roles)

	empty, err := c.WriteFile("spec-*.yaml", []byte("{apiVersion: watchwright.dev/v1alpha1, kind: WatchSpec, watches: []}"))
	cluster.Must(t, err)
	leaseRoles, err := c.WriteFile("rbac-*.yaml", rolesFor(t, empty))
	cluster.Must(t, err)
	chart, err := helm(t, "watchwright", namespace, "{spec: {watches: []}, watchSpecs: {enabled: true}}", "--set-file", "rbac.roles="+leaseRoles)
	cluster.Must(t, err)
	for key, crd := range index(build(t, "crds")) {
		if chart[key] == nil {
			t.Fatalf("the chart lacks %s", key)
		}
		if crd.GetKind() == "CustomResourceDefinition" {
			crd.SetAnnotations(map[string]string{"helm.sh/resource-policy": "keep"})
		}
		if diff := cmp.Diff(crd, chart[key]); diff != "" {
			t.Error(key, diff)
		}
		delete(chart, key)
	}

	for name, got := range map[string]objects{"chart": chart, "overlay": index(build(t, "overlays/watch-specs"))} {
		if deployment := fmt.Sprint(got["Deployment "+namespace+"/watchwright"]); !strings.Contains(deployment, " --watch-specs ") {
			t.Errorf("the %s runs %s", name, deployment)
		}
		if diff := cmp.Diff(want, takePermissions(t, got)); diff != "" {
			t.Error(name, diff)
		}
	}
}
