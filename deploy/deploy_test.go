// Package deploy_test checks the manifests against each other, the program and a real API server.
package deploy_test

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	namespace   = "watchwright-system"
	shippedSpec = "../examples/trainer/spec.yaml"
	regenerate  = "run deploy/generate.sh"
)

var c *cluster.Cluster

func TestMain(m *testing.M) { cluster.Main(m, &c, cluster.Options{Install: cluster.Trainer}) }

// objects are keyed by "Kind namespace/name".
type objects map[string]*unstructured.Unstructured

func index(list []*unstructured.Unstructured) objects {
	all := objects{}
	for _, o := range list {
		all[fmt.Sprintf("%s %s/%s", o.GetKind(), o.GetNamespace(), o.GetName())] = o
	}
	return all
}

func build(t *testing.T, dir string) []*unstructured.Unstructured {
	t.Helper()
	list, err := cluster.Kustomize(dir)
	cluster.Must(t, err)
	return list
}

// printed runs a program and decodes its output. An error holds its standard error.
func printed(t *testing.T, program string, args ...string) (objects, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", program, err, &stderr)
	}
	list, err := cluster.Decode(string(out))
	return index(list), err
}

func specOf(all objects, namespace string) string {
	text, _, _ := unstructured.NestedString(all["ConfigMap "+namespace+"/watchwright-spec"].Object, "data", "spec.yaml")
	return text
}

func TestBaseHasTheShippedSpec(t *testing.T) {
	want, err := os.ReadFile(shippedSpec)
	cluster.Must(t, err)
	if diff := cmp.Diff(string(want), specOf(index(build(t, "base")), namespace)); diff != "" {
		t.Error(regenerate, diff)
	}
	for overlay, gate := range map[string]string{"trainer-status": "TrainJobStatus", "trainer-workloads": "TrainJobWorkloadAwareScheduling"} {
		if got := specOf(index(build(t, "overlays/"+overlay)), "kubeflow-system"); !strings.HasPrefix(got, string(want)) || !strings.Contains(got, gate+": true") {
			t.Error(regenerate, got)
		}
	}
}

func TestRolesAreWhatRBACPrints(t *testing.T) {
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	for dir, shard := range map[string]string{"base": "0/1", "overlays/shards": "0/4"} {
		// Here the plurals come from discovery, while generate.sh has to guess them.
		want, err := printed(t, binary, "rbac", "--spec", shippedSpec, "--leader-elect", "--shard", shard, "--kubeconfig", c.Kubeconfig)
		cluster.Must(t, err)
		got := index(build(t, dir))
		maps.DeleteFunc(got, func(_ string, o *unstructured.Unstructured) bool {
			o.SetLabels(nil)
			return !strings.Contains(o.GetKind(), "Role")
		})
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(dir, regenerate, diff)
		}
	}
}

func TestApplyAndRun(t *testing.T) {
	for _, variant := range []struct{ dir, kind, lease string }{
		{"base", "Deployment", "watchwright"},
		{"overlays/shards", "StatefulSet", "watchwright-3-of-4"},
	} {
		t.Run(variant.kind, func(t *testing.T) {
			list := build(t, variant.dir)
			home := index(list)["Namespace /"+namespace]
			cluster.Must(t, c.ApplyObjects(t.Context(), "", home))
			cluster.Must(t, c.ApplyObjects(t.Context(), "", list...))
			all := index(list)

			template, _, err := unstructured.NestedMap(all[variant.kind+" "+namespace+"/watchwright"].Object, "spec", "template")
			cluster.Must(t, err)
			var pod corev1.Pod
			cluster.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(template, &pod))
			checkRestricted(t, pod)

			w := runContainer(t, pod.Spec.Containers[0], specOf(all, namespace))
			cluster.Must(t, w.WaitSynced(t.Context(), "trainjobs", "jobsets", "configmaps", "secrets"))
			cluster.Eventually(t, func() error {
				_, err := c.Kube.CoordinationV1().Leases(namespace).Get(t.Context(), variant.lease, metav1.GetOptions{})
				return err
			})
			if variant.kind == "Deployment" {
				checkJobStarts(t)
			}
			cluster.Must(t, w.Stop())
		})
	}
}

// checkRestricted makes the Pod, because Pod Security does not refuse a Deployment.
func checkRestricted(t *testing.T, pod corev1.Pod) {
	pods, dryRun := c.Kube.CoreV1().Pods(namespace), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	pod.Name = "watchwright"
	_, err := pods.Create(t.Context(), &pod, dryRun)
	cluster.Must(t, err)
	pod.Spec.SecurityContext = nil
	if _, err := pods.Create(t.Context(), &pod, dryRun); err == nil || !strings.Contains(err.Error(), "restricted") {
		t.Errorf("the namespace does not enforce the restricted level: %v", err)
	}
}

// runContainer runs the container's command as the kubelet would for Pod 3, as the service account and on loopback.
func runContainer(t *testing.T, container corev1.Container, spec string) *cluster.Watchwright {
	mount, dir := container.VolumeMounts[0], t.TempDir()
	if mount.SubPath != "" {
		t.Error("a spec behind a subPath is never updated")
	}
	user, err := c.ServiceAccount(t.Context(), namespace, "watchwright")
	cluster.Must(t, err)
	cluster.Must(t, os.WriteFile(filepath.Join(dir, "spec.yaml"), []byte(spec), 0o600))
	opts := cluster.WatchwrightOptions{Kubeconfig: user.Kubeconfig, Args: []string{"--leader-elect-resource-namespace=" + namespace}}
	volumes := strings.NewReplacer(mount.MountPath, dir, container.VolumeMounts[1].MountPath, t.TempDir())
	for _, arg := range container.Args[1:] {
		if address, ok := strings.CutPrefix(arg, "--debug-bind-address="); !ok {
			opts.Args = append(opts.Args, volumes.Replace(arg))
		} else if !strings.HasPrefix(address, "127.0.0.1:") {
			t.Errorf("the debug address is %s", address)
		}
	}
	for _, env := range container.Env {
		opts.Env = append(opts.Env, env.Name+"="+strings.ReplaceAll(env.Value, "$(POD_INDEX)", "3"))
	}
	w := c.Watchwright(t, opts)
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		_, err := cluster.HTTPGet(t.Context(), "http://"+w.HealthAddress+probe.HTTPGet.Path)
		cluster.Must(t, err)
	}
	return w
}

func checkJobStarts(t *testing.T) {
	ns := c.Namespace(t)
	c.MustApply(t, ns, "{apiVersion: trainer.kubeflow.org/v1alpha1, kind: TrainJob, metadata: {name: job}, spec: {runtimeRef: {name: deepspeed-distributed}}}")
	jobSets := c.Client(t, "jobset.x-k8s.io/v1alpha2", "JobSet", ns)
	cluster.Eventually(t, func() error {
		_, err := jobSets.Get(t.Context(), "job", metav1.GetOptions{})
		return err
	})
}

func rolesFor(t *testing.T, specFile string) []byte {
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	roles, err := exec.CommandContext(t.Context(), binary, "rbac", "--spec", specFile, "--leader-elect").Output()
	cluster.Must(t, err)
	return roles
}

func TestOverlayReplacesSpecAndRoles(t *testing.T) {
	dir := t.TempDir()
	base, err := filepath.Rel(dir, cluster.Path("deploy", "base"))
	cluster.Must(t, err)
	const spec = "{apiVersion: watchwright.dev/v1alpha1, kind: WatchSpec, watches: [{name: pods, apiVersion: v1, kind: Pod}]}"
	cluster.Must(t, os.WriteFile(filepath.Join(dir, "spec.yaml"), []byte(spec), 0o600))
	cluster.Must(t, os.WriteFile(filepath.Join(dir, "rbac.yaml"), rolesFor(t, filepath.Join(dir, "spec.yaml")), 0o600))
	cluster.Must(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(`resources: [`+base+`]
configMapGenerator:
  - {name: watchwright-spec, namespace: watchwright-system, behavior: replace, files: [spec.yaml]}
patches:
  - path: rbac.yaml
`), 0o600))
	all := index(build(t, dir))
	if got := all["ConfigMap "+namespace+"/watchwright-spec"].GetAnnotations(); got[fluxSubstitute] != "disabled" {
		t.Errorf("Flux would substitute in the new spec: its annotations are %v", got)
	}
	rules := fmt.Sprint(all["ClusterRole /watchwright"].Object["rules"])
	if specOf(all, namespace) != spec || rules != "[map[apiGroups:[] resources:[pods] verbs:[list watch]]]" {
		t.Errorf("got the rules %s and the spec %s", rules, specOf(all, namespace))
	}
}

func TestPlanNamesTheFeatureThatOlderRolesLack(t *testing.T) {
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	var role rbacv1.ClusterRole
	cluster.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(index(build(t, "base"))["ClusterRole /watchwright"].Object, &role))
	plan := func(withhold ...string) (string, error) {
		user, err := c.NewUser(t.Context())
		cluster.Must(t, err)
		cluster.Must(t, user.Grant(t.Context(), "", slices.DeleteFunc(slices.Clone(role.Rules), func(r rbacv1.PolicyRule) bool {
			return slices.Contains(withhold, r.Resources[0])
		})...))
		out, err := exec.CommandContext(t.Context(), binary, "plan", "--spec", shippedSpec, "--kubeconfig", c.Kubeconfig, "--as", user.Name).CombinedOutput()
		return string(out), err
	}
	const lost = "The spec would run without Events that say why a TrainJob's Pods are not ready. That needs:\n  list pods\n  list jobs.batch\n"
	if out, err := plan("pods", "jobs", "leases", "apiservices"); err != nil || !strings.Contains(out, lost) || strings.Contains(out, "Missing permissions") {
		t.Errorf("without the optional permissions: %v\n%s", err, out)
	}
	if out, err := plan("trainjobs/status"); err == nil || !strings.Contains(out, "Missing permissions") || strings.Contains(out, "would run without") {
		t.Errorf("without a required permission: %v\n%s", err, out)
	}
}
