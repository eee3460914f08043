//go:build interop

package deploy_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchwright/watchwright/test/cluster"
	"github.com/watchwright/watchwright/watchconfig"
)

// takePermissions removes Watchwright's roles and bindings from all, and returns what they grant, verb by verb.
func takePermissions(t *testing.T, all objects) []string {
	var granted []string
	for key, o := range all {
		if !strings.Contains(o.GetKind(), "Role") || !strings.HasPrefix(o.GetName(), "watchwright") {
			continue
		}
		var role rbacv1.Role
		cluster.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, &role))
		if _, bound := all[strings.Replace(key, " ", "Binding ", 1)]; bound {
			for _, rule := range role.Rules {
				for _, verb := range rule.Verbs {
					granted = append(granted, fmt.Sprint(verb, rule.APIGroups, rule.Resources, rule.ResourceNames, role.Namespace))
				}
			}
		}
	}
	maps.DeleteFunc(all, func(_ string, o *unstructured.Unstructured) bool {
		return strings.Contains(o.GetKind(), "Role") && strings.HasPrefix(o.GetName(), "watchwright")
	})
	// A permission on one Secret adds nothing to that on all Secrets, and watchwright rbac leaves it out.
	return slices.DeleteFunc(slices.Sorted(slices.Values(granted)), func(p string) bool {
		verb, _, onSecrets := strings.Cut(p, "[] [secrets] ")
		everywhere := verb + "[] [secrets] []"
		return onSecrets && p != everywhere && slices.Contains(granted, everywhere)
	})
}

func TestWithHelmChartEqualsTheTrainerOverlays(t *testing.T) {
	if _, err := helm(t, "watchwright", namespace, "trainer: {mode: true}"); !strings.Contains(fmt.Sprint(err), "trainer.mode must be") {
		t.Errorf("an unknown mode: %v", err)
	}
	for mode, dir := range map[string]string{"alone": "overlays/trainer", "beside": "overlays/beside-trainer"} {
		got, err := helm(t, "watchwright", "kubeflow-system", "", "--values", "chart/values-trainer.yaml", "--set", "trainer.mode="+mode)
		cluster.Must(t, err)
		want := index(build(t, dir))
		if diff := cmp.Diff(takePermissions(t, want), takePermissions(t, got)); diff != "" {
			t.Error(mode, regenerate, diff)
		}
		// The overlay's Service is a copy of Trainer's, while the chart's selects only the chart's Pods.
		const service = "Service kubeflow-system/kubeflow-trainer-controller-manager"
		if mode == "alone" {
			want[service].SetLabels(got[service].GetLabels())
			cluster.Must(t, unstructured.SetNestedStringMap(want[service].Object, got[service].GetLabels(), "spec", "selector"))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(mode, regenerate, diff)
		}
	}
}

func TestWithHelmChartServesYourWebhooks(t *testing.T) {
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	const spec, values = "../examples/kueue/spec.yaml", "{webhooks: {enabled: true}, metrics: {secure: true}}"
	roles, err := c.WriteFile("rbac-*.yaml", rolesFor(t, spec))
	cluster.Must(t, err)
	files := "spec=" + spec + ",rbac.roles=" + roles
	for extra, want := range map[string]string{
		"":                                 "need their configurations",
		",webhooks.configurations=" + spec: "holds no MutatingWebhookConfiguration",
	} {
		if _, err := helm(t, "watchwright", "tools", values, "--set-file", files+extra); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	got, err := helm(t, "watchwright", "tools", values, "--set-file", files+",webhooks.configurations=../examples/kueue/webhooks.yaml")
	cluster.Must(t, err)

	// The roles are those that the Deployment's own flags need.
	var deployment appsv1.Deployment
	cluster.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(got["Deployment tools/watchwright"].Object, &deployment))
	args := []string{"rbac", "--spec", spec, "--namespace=tools"}
	for _, arg := range deployment.Spec.Template.Spec.Containers[0].Args {
		if name, _, _ := strings.Cut(arg, "="); slices.Contains([]string{"--leader-elect", "--webhook-bind-address", "--webhook-cert-secret", "--metrics-secure", "--metrics-auth"}, name) {
			args = append(args, strings.ReplaceAll(arg, "$(POD_NAMESPACE)", "tools"))
		}
	}
	want, err := printed(t, binary, args...)
	cluster.Must(t, err)
	granted := takePermissions(t, got)
	if diff := cmp.Diff(takePermissions(t, want), granted); diff != "" || !strings.Contains(fmt.Sprint(granted), "tokenreviews") {
		t.Error(granted, diff)
	}
	for key, want := range map[string]string{
		"MutatingWebhookConfiguration /watchwright-kueue": "service:map[name:watchwright-webhook namespace:tools path:/mutate-batch-v1-job]",
		"Service tools/watchwright-webhook":               "port:443 targetPort:webhook",
		"Service tools/watchwright-metrics":               "ports:[map[name:https-metrics port:8443 targetPort:metrics]]",
	} {
		if text := fmt.Sprint(got[key]); !strings.Contains(text, want) {
			t.Errorf("%s lacks %s: %s", key, want, text)
		}
	}
}

func TestWithHelmChartReadsSpecsFromConfigMaps(t *testing.T) {
	if _, err := helm(t, "watchwright", "tools", "specSelector: {team: a}"); !strings.Contains(fmt.Sprint(err), "specSelector must be text") {
		t.Errorf("a selector that is a mapping: %v", err)
	}
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	// The release has no spec of its own, and its roles are those of the teams' specs.
	const selector = "team in (a,b),!draft"
	team, err := c.WriteFile("spec-*.yaml", []byte("{apiVersion: watchwright.dev/v1alpha1, kind: WatchSpec, watches: [{name: pods, apiVersion: v1, kind: Pod}]}"))
	cluster.Must(t, err)
	roles, err := c.WriteFile("rbac-*.yaml", rolesFor(t, team))
	cluster.Must(t, err)
	got, err := helm(t, "watchwright", "tools", fmt.Sprintf("{spec: {watches: []}, specSelector: %q}", selector), "--set-file", "rbac.roles="+roles)
	cluster.Must(t, err)

	if spec, err := watchconfig.Parse([]byte(specOf(got, "tools"))); err != nil || len(spec.Watches) > 0 {
		t.Errorf("the release's own spec: %+v, %v", spec, err)
	}
	var deployment appsv1.Deployment
	cluster.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(got["Deployment tools/watchwright"].Object, &deployment))
	if args := deployment.Spec.Template.Spec.Containers[0].Args; !slices.Contains(args, "--spec-selector="+selector) {
		t.Errorf("the arguments are %q", args)
	}
	want, err := printed(t, binary, "rbac", "--spec", team, "--spec-selector", selector, "--leader-elect", "--namespace=tools")
	cluster.Must(t, err)
	granted := takePermissions(t, got)
	if diff := cmp.Diff(takePermissions(t, want), granted); diff != "" || !slices.Contains(granted, "watch[] [configmaps] []tools") {
		t.Error(granted, diff)
	}
}

func TestWithHelmChartHasTheNetworkPolicy(t *testing.T) {
	const key = "NetworkPolicy " + namespace + "/watchwright"
	got, err := helm(t, "watchwright", namespace, "networkPolicy: {enabled: true}")
	cluster.Must(t, err)
	want := index(build(t, "network-policy"))[key]
	if diff := cmp.Diff(want, got[key]); diff != "" {
		t.Error(diff)
	}
	selector, _, _ := unstructured.NestedStringMap(want.Object, "spec", "podSelector", "matchLabels")
	for _, dir := range []string{"base", "overlays/shards", "overlays/trainer", "overlays/beside-trainer"} {
		if !slices.ContainsFunc(build(t, dir), func(o *unstructured.Unstructured) bool {
			podLabels, isWorkload, _ := unstructured.NestedStringMap(o.Object, "spec", "template", "metadata", "labels")
			return isWorkload && labels.SelectorFromSet(selector).Matches(labels.Set(podLabels))
		}) {
			t.Errorf("the policy does not select the Pods of %s", dir)
		}
	}

	got, err = helm(t, "watchwright", "default", "networkPolicy: {enabled: true, webhooksFrom: [{ipBlock: {cidr: 192.0.2.0/28}}], metricsFrom: [{podSelector: {}}]}")
	cluster.Must(t, err)
	custom := got["NetworkPolicy default/watchwright"]
	if text := fmt.Sprint(custom); !strings.Contains(text, "192.0.2.0/28]]] ports:[map[port:9443]]") || !strings.Contains(text, "from:[map[podSelector:map[]]] ports:[map[port:8080]") {
		t.Error(text)
	}
	cluster.Must(t, c.ApplyObjects(t.Context(), "", custom))
}
