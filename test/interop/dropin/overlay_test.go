//go:build interop

package dropin

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/watchwright/watchwright/test/cluster"
)

const certSecret, service = "kubeflow-trainer-webhook-cert", "kubeflow-trainer-controller-manager"

func byKindAndName(objects []*unstructured.Unstructured) map[string]*unstructured.Unstructured {
	all := map[string]*unstructured.Unstructured{}
	for _, obj := range objects {
		all[obj.GetKind()+" "+obj.GetName()] = obj
	}
	return all
}

func TestOverlayHasTheRolesThatRBACPrints(t *testing.T) {
	built := byKindAndName(overlay(t))
	args := []string{"rbac", "--spec=" + cluster.Path("deploy", "base", "spec.yaml"), "--namespace=" + system}
	for _, arg := range arguments(as[appsv1.Deployment](t, built["Deployment watchwright"])) {
		if strings.HasPrefix(arg, "--leader-elect") || strings.HasPrefix(arg, "--webhook-") && !strings.HasPrefix(arg, "--webhook-hosts") {
			args = append(args, arg)
		}
	}
	binary, err := cluster.Binary(t.Context())
	cluster.Must(t, err)
	text, err := exec.CommandContext(t.Context(), binary, args...).Output()
	cluster.Must(t, err)
	printed, err := cluster.Decode(string(text))
	cluster.Must(t, err)

	maps.DeleteFunc(built, func(key string, obj *unstructured.Unstructured) bool {
		obj.SetLabels(nil)
		return !strings.Contains(obj.GetKind(), "Role") || strings.HasSuffix(key, "kubeflow-trainer-public")
	})
	equal(t, "the roles, which deploy/generate.sh writes", byKindAndName(printed), built)
}

func TestOverlayFitsTheRelease(t *testing.T) {
	webhooks, err := cluster.TrainerWebhooks.Objects(t.Context())
	cluster.Must(t, err)
	manager := cluster.TrainerWebhooks
	manager.Path = "manifests/base/manager"
	released, err := manager.Objects(t.Context())
	cluster.Must(t, err)
	theirs, ours := byKindAndName(released), byKindAndName(overlay(t))

	for key, obj := range byKindAndName(webhooks) {
		want := as[admissionv1.MutatingWebhookConfiguration](t, obj).Webhooks // It has every field of the other kind.
		for i := range want {
			want[i].ClientConfig.Service.Namespace = system
		}
		equal(t, key, want, as[admissionv1.MutatingWebhookConfiguration](t, ours[key]).Webhooks)
	}

	// One Service reaches the pods of both, and neither Deployment claims the other's.
	deployments := []appsv1.Deployment{as[appsv1.Deployment](t, theirs["Deployment "+service]), as[appsv1.Deployment](t, ours["Deployment watchwright"])}
	for i, d := range deployments {
		for _, from := range []map[string]*unstructured.Unstructured{theirs, ours} {
			spec := as[corev1.Service](t, from["Service "+service]).Spec
			target := spec.Ports[slices.IndexFunc(spec.Ports, func(p corev1.ServicePort) bool { return p.Port == 443 })].TargetPort.StrVal
			if !labels.SelectorFromSet(spec.Selector).Matches(labels.Set(d.Spec.Template.Labels)) ||
				!slices.ContainsFunc(d.Spec.Template.Spec.Containers[0].Ports, func(p corev1.ContainerPort) bool { return p.Name == target }) {
				t.Errorf("a Service with %+v does not reach %s", spec, d.Name)
			}
		}
		if labels.SelectorFromSet(d.Spec.Selector.MatchLabels).Matches(labels.Set(deployments[1-i].Spec.Template.Labels)) {
			t.Errorf("%s selects the other's pods", d.Name)
		}
	}

	// The server accepts it unchanged, and lets the SDK read the version.
	cluster.Must(t, c.ApplyObjects(t.Context(), "", slices.Collect(maps.Values(ours))...))
	cluster.Must(t, c.Kube.CoreV1().Services(system).Delete(t.Context(), service, metav1.DeleteOptions{}))
	anyone, err := c.NewUser(t.Context())
	cluster.Must(t, err)
	cluster.Eventually(t, func() error {
		public, err := kubernetes.NewForConfigOrDie(anyone.Config).CoreV1().ConfigMaps(system).Get(t.Context(), "kubeflow-trainer-public", metav1.GetOptions{})
		if err != nil {
			return err
		}
		return differ("the SDK's ConfigMap", map[string]string{"kubeflow_trainer_version": "v2.4.0"}, public.Data)
	})
}

// startRotator runs the released controller for its certificate management alone.
func startRotator(t *testing.T) *cluster.Process {
	t.Helper()
	address, err := cluster.FreeAddress()
	cluster.Must(t, err)
	host, port, err := net.SplitHostPort(address)
	cluster.Must(t, err)
	config, err := c.WriteFile("rotator-*.yaml", fmt.Appendf(nil, `
apiVersion: config.trainer.kubeflow.org/v1alpha1
kind: Configuration
webhook: {host: %s, port: %s}
health: {healthProbeBindAddress: "0"}
metrics: {bindAddress: "0", secureServing: false}
leaderElection: {leaderElect: false}
certManagement: {enable: true, serviceName: %s, secretName: %s}
`, host, port, service, certSecret))
	cluster.Must(t, err)
	p, err := c.StartProcess(t.Context(), cluster.Command{
		Program: "trainer-controller-manager", Args: []string{"--kubeconfig=" + c.Kubeconfig, "--config=" + config},
	})
	cluster.Must(t, err)
	p.EndWith(t)
	return p
}

func everyBundleIs(t *testing.T, ca []byte) error {
	client := c.Kube.AdmissionregistrationV1()
	mutating, err := client.MutatingWebhookConfigurations().Get(t.Context(), "defaulter.trainer.kubeflow.org", metav1.GetOptions{})
	cluster.Must(t, err)
	validating, err := client.ValidatingWebhookConfigurations().Get(t.Context(), "validator.trainer.kubeflow.org", metav1.GetOptions{})
	cluster.Must(t, err)
	if slices.ContainsFunc(mutating.Webhooks, func(w admissionv1.MutatingWebhook) bool { return !bytes.Equal(w.ClientConfig.CABundle, ca) }) ||
		slices.ContainsFunc(validating.Webhooks, func(w admissionv1.ValidatingWebhook) bool { return !bytes.Equal(w.ClientConfig.CABundle, ca) }) {
		return errors.New("a webhook has another caBundle")
	}
	return nil
}

func TestBothControllersShareOneCertificate(t *testing.T) {
	secret := func() *corev1.Secret {
		s, err := c.Kube.CoreV1().Secrets(system).Get(t.Context(), certSecret, metav1.GetOptions{})
		cluster.Must(t, err)
		return s
	}
	namespace := c.Namespace(t)
	reached := func() error {
		_, err := c.Apply(t.Context(), namespace, "apiVersion: trainer.kubeflow.org/v1alpha1\nkind: TrainJob\nmetadata: {name: a}\nspec: {runtimeRef: {name: none}}")
		if err == nil || !strings.Contains(err.Error(), "denied the request") {
			return errors.Join(errors.New("the webhook gave no verdict"), err)
		}
		return nil
	}

	// Trainer joins a fresh installation. It replaces the CA, and Watchwright follows.
	if err := c.Kube.CoreV1().Secrets(system).Delete(t.Context(), certSecret, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		cluster.Must(t, err)
	}
	first := startWatchwright(t)
	cluster.Must(t, reached())
	ours := secret()
	startRotator(t)
	cluster.Eventually(t, func() error {
		if bytes.Equal(secret().Data["ca.crt"], ours.Data["ca.crt"]) {
			return errors.New("the CA is still Watchwright's")
		}
		return nil
	})
	theirs := secret()
	cluster.Eventually(t, func() error { return everyBundleIs(t, theirs.Data["ca.crt"]) })
	cluster.Must(t, first.Stop())

	// Watchwright joins Trainer, and serves its certificate as it is.
	second := startWatchwright(t)
	cluster.Must(t, reached())
	// It was ready only after it had found nothing to change in the Secret and the webhook configurations.
	cluster.Must(t, second.Stop())
	equal(t, "the Secret's version", theirs.ResourceVersion, secret().ResourceVersion)
	equal(t, "Watchwright's writes to webhook configurations", nil, second.proxy.Requests(func(r cluster.Request) bool {
		return cluster.Writes(r) && strings.HasSuffix(r.Resource, "webhookconfigurations")
	}))
}
