package build

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

var platform = types.NamespacedName{Namespace: "home", Name: "platform"}

// summary gives each object's kind, namespace and name, with its data or its subjects' namespaces.
func summary(t *testing.T, out *Output) string {
	t.Helper()
	var lines []string
	for _, data := range out.Objects {
		var obj struct {
			metav1.PartialObjectMetadata
			Data     map[string]string
			Subjects []rbacv1.Subject
		}
		if err := json.Unmarshal(data, &obj); err != nil {
			t.Fatal(err)
		}
		line := obj.Kind + " " + obj.Namespace + "/" + obj.Name
		if obj.Data != nil {
			line += " " + strings.TrimPrefix(fmt.Sprint(obj.Data), "map")
		}
		for _, subject := range obj.Subjects {
			line += " " + subject.Namespace + ":" + subject.Name
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "; ")
}

func TestNamespacesAndParametersUnderEachSetOfRules(t *testing.T) {
	t.Parallel()
	const (
		generator = "\nconfigMapGenerator: [{name: p, envs: [params.env]}]\ngeneratorOptions: {disableNameSuffixHash: true}"
		env       = "namespace=repo\nappName=repo\n"
	)
	files := map[string]string{
		"layered/kustomization.yaml":            "resources: [base]\nnamePrefix: top-",
		"layered/base/kustomization.yaml":       "namespace: base" + generator,
		"layered/base/params.env":               env,
		"layered/overlays/o/kustomization.yaml": "namespace: overlay\nbases: [../../base]",
		"own/kustomization.yaml":                "namespace: own" + generator,
		"own/params.env":                        env,
		"flat/kustomization.yaml":               "resources: [a.yaml]",
		"flat/a.yaml": "{apiVersion: v1, kind: Namespace, metadata: {name: one}}\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: two}}\n---\n" +
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: one}}",
		"rbac/base/kustomization.yaml": "resources: [a.yaml]",
		"rbac/base/a.yaml": "{apiVersion: v1, kind: ServiceAccount, metadata: {name: sa}}\n---\n" +
			"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: b}, subjects: [" +
			"{kind: ServiceAccount, name: sa}, {kind: ServiceAccount, name: default}, {kind: ServiceAccount, name: other, namespace: far}]}",
	}
	operators := map[string]string{"namespace": "operators"}
	for _, c := range []struct {
		app  Application
		want string
	}{
		{Application{Path: "layered"}, "ConfigMap home/p [appName:platform namespace:home]"},
		{Application{Path: "layered", Overlays: []string{"o"}}, "ConfigMap home/p [appName:platform namespace:home]"},
		{Application{Path: "layered", Parameters: operators}, "ConfigMap operators/p [appName:platform namespace:operators]"},
		{Application{Path: "own"}, "ConfigMap own/p [appName:repo namespace:repo]"},
		{Application{Path: "flat"}, "ConfigMap home/a; Namespace /one; Namespace /two"},
		{Application{Path: "flat", Parameters: operators}, "ConfigMap home/a; Namespace /one; Namespace /two"},
		{Application{Path: "rbac"}, "ClusterRoleBinding /b home:sa home:default far:other; ServiceAccount home/sa"},
		{Application{Path: "rbac", Parameters: operators}, "ClusterRoleBinding /b operators:sa operators:default far:other; ServiceAccount operators/sa"},

		{Application{Stack: true, Path: "layered"}, "ConfigMap base/top-p [appName:repo namespace:repo]"},
		{Application{Stack: true, Path: "flat"}, "ConfigMap one/a; Namespace /one; Namespace /two"},
	} {
		if out, err := run(t, files, c.app); err != nil {
			t.Errorf("%+v: %v", c.app, err)
		} else if got := summary(t, out); got != c.want {
			t.Errorf("%+v:\n got %s\nwant %s", c.app, got, c.want)
		}
	}
	_, err := run(t, files, Application{Path: "rbac", Parameters: map[string]string{"namespace": "a}, b: {c"}})
	if err == nil || !strings.Contains(err.Error(), "not a valid namespace name") {
		t.Errorf("an invalid namespace gave %v", err)
	}
}

func TestFilesElsewhereInTheRepoAreReadAndStamped(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"app/kustomization.yaml": "resources: [../base/map.yaml]\npatches: [{path: ../base/patch.yaml}]",
		"base/map.yaml":          configMap, "base/patch.yaml": objectHeader + "data: {k: patched}",
	}
	for _, stack := range []bool{false, true} {
		out, err := run(t, files, Application{Path: "app", Stack: stack})
		if err != nil || !strings.HasSuffix(summary(t, out), "/a [k:patched]") || out.Stamps["base/map.yaml"] == "" {
			t.Errorf("stack %t: got %+v, %v", stack, out, err)
		}
	}
}

func TestAnErrorInABaseNamesOnlyItsCause(t *testing.T) {
	t.Parallel()
	_, err := run(t, map[string]string{"app/base/kustomization.yaml": "crds: [absent.yaml]"}, Application{Path: "app"})
	if err == nil || !strings.Contains(err.Error(), "app/base/absent.yaml") || strings.Contains(err.Error(), "folder") || strings.Contains(err.Error(), "watchwright") {
		t.Errorf("got %v", err)
	}
}
