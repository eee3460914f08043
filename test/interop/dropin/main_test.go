//go:build interop

// Package dropin shows that Watchwright can stand in for the released Kubeflow Trainer controller, beside the
// real JobSet and Job controllers. It always runs as deploy/overlays/trainer runs it, with only its RBAC permissions.
//
// A controller serves the whole cluster, so the top-level tests take turns.
package dropin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/watchwright/watchwright/engine"
	"github.com/watchwright/watchwright/test/cluster"
)

const system, leaseName = "kubeflow-system", "trainer.kubeflow.org"

var c *cluster.Cluster

func TestMain(m *testing.M) {
	cluster.Main(m, &c, cluster.Options{Install: cluster.Trainer}, func(ctx context.Context, c *cluster.Cluster) error {
		if err := c.ApplyFiles(ctx, "", "testdata/cluster.yaml"); err != nil {
			return err
		}
		if _, err := c.StartControllerManager(ctx); err != nil {
			return err
		}
		_, err := c.StartJobSet(ctx)
		return err
	})
}

// controller is either controller's process, behind a proxy that records its requests.
type controller struct {
	*cluster.Process
	proxy *cluster.Proxy
	// admit sends admission to Trainer. In a cluster the Service does that, and the certificate is shared.
	admit func()
	// idle returns nil if no key is queued or being reconciled.
	idle func() error
}

// acts matches a write to anything but the controller's own Lease and certificate.
func acts(r cluster.Request) bool {
	return cluster.Writes(r) && r.Namespace != system && !strings.HasSuffix(r.Resource, "webhookconfigurations")
}

// startTrainer starts the released controller.
func startTrainer(t *testing.T) controller {
	t.Helper()
	proxy := c.Proxy(t, c.Config)
	metrics, err := cluster.FreeAddress()
	cluster.Must(t, err)
	trainer, err := c.StartTrainer(t.Context(), cluster.TrainerOptions{LeaseNamespace: system, Kubeconfig: proxy.Kubeconfig, QPS: 500, MetricsAddress: metrics})
	cluster.Must(t, err)
	t.Cleanup(func() { dropLease(t) })
	trainer.EndWith(t)
	return controller{trainer.Process, proxy, func() {
		webhooks, err := cluster.TrainerWebhooks.Objects(t.Context())
		cluster.Must(t, err)
		_, err = c.RegisterWebhooks(t.Context(), trainer.WebhookURL, c.Cert.CA, webhooks...)
		cluster.Must(t, err)
	}, func() error { return cluster.TrainerIdle(t.Context(), metrics) }}
}

// dropLease saves the next controller the wait for a dead leader's Lease to run out.
func dropLease(t *testing.T) {
	err := c.Kube.CoordinationV1().Leases(system).Delete(context.WithoutCancel(t.Context()), leaseName, metav1.DeleteOptions{})
	if !apierrors.IsNotFound(err) {
		cluster.Must(t, err)
	}
}

// startWatchwright applies the overlay and runs its Deployment's command line as its service account.
func startWatchwright(t *testing.T) controller {
	t.Helper()
	address, err := cluster.FreeAddress()
	cluster.Must(t, err)
	deployment, spec := applyOverlay(t, overlay(t), address)
	return startReplica(t, deployment, spec, address)
}

// startReplica returns once the process is ready, and serves admission at address.
func startReplica(t *testing.T, deployment appsv1.Deployment, spec, address string) controller {
	t.Helper()
	user, err := c.ServiceAccount(t.Context(), system, deployment.Spec.Template.Spec.ServiceAccountName)
	cluster.Must(t, err)
	proxy := c.Proxy(t, user.Config)

	// Only what names a path or an address inside the pod is replaced.
	args := slices.DeleteFunc(arguments(deployment), func(arg string) bool {
		return arg == "run" || strings.HasPrefix(arg, "--spec=") || strings.Contains(arg, "-bind-address=")
	})
	specFile, err := c.WriteFile("spec-*.yaml", []byte(spec))
	cluster.Must(t, err)
	t.Cleanup(func() {
		equal(t, "refused requests", nil, proxy.Requests(func(r cluster.Request) bool {
			return r.Code == http.StatusForbidden && r.Resource != "jobsets"
		}))
		dropLease(t)
	})
	w := c.Watchwright(t, cluster.WatchwrightOptions{Spec: specFile, Kubeconfig: proxy.Kubeconfig, Args: append(args, "--webhook-bind-address="+address)})
	return controller{Process: w.Process, proxy: proxy, idle: func() error {
		var status engine.Status
		text, err := cluster.HTTPGet(t.Context(), "http://"+w.DebugAddress+"/status")
		cluster.Must(t, errors.Join(err, json.Unmarshal(text, &status)))
		for _, h := range status.Handlers {
			if h.QueueDepth+h.Running > 0 {
				return fmt.Errorf("handler %s is busy", h.Name)
			}
		}
		return differ("leading", true, status.Leading)
	}}
}

// applyOverlay returns the overlay's Deployment and spec. There is no kube-proxy, so the Service becomes an
// alias of loopback. The API server still checks the certificate against the Service's name.
func applyOverlay(t *testing.T, objects []*unstructured.Unstructured, address string) (deployment appsv1.Deployment, spec string) {
	t.Helper()
	host, portText, err := net.SplitHostPort(address)
	cluster.Must(t, err)
	port, err := strconv.ParseInt(portText, 10, 32)
	cluster.Must(t, err)
	for _, obj := range objects {
		switch kind := obj.GetKind(); {
		case kind == "Deployment":
			deployment = as[appsv1.Deployment](t, obj)
		case kind == "ConfigMap":
			spec += as[corev1.ConfigMap](t, obj).Data["spec.yaml"]
		case kind == "Service":
			obj.Object["spec"] = map[string]any{"type": "ExternalName", "externalName": host}
		case strings.HasSuffix(kind, "WebhookConfiguration"):
			for _, webhook := range obj.Object["webhooks"].([]any) {
				cluster.Must(t, unstructured.SetNestedField(webhook.(map[string]any), port, "clientConfig", "service", "port"))
			}
		}
	}
	cluster.Must(t, c.ApplyObjects(t.Context(), "", objects...))
	cluster.Must(t, c.SyncWebhooks(t.Context()))
	return deployment, spec
}

// arguments expands the command line as the kubelet would. The cluster's folder stands in for the emptyDir.
func arguments(d appsv1.Deployment) (args []string) {
	expand := strings.NewReplacer("$(POD_NAMESPACE)", d.Namespace, "/var/cache/watchwright", c.Dir)
	for _, arg := range d.Spec.Template.Spec.Containers[0].Args {
		args = append(args, expand.Replace(arg))
	}
	return args
}

func overlay(t *testing.T) []*unstructured.Unstructured {
	t.Helper()
	objects, err := cluster.Kustomize(cluster.Path("deploy", "overlays", "trainer"))
	cluster.Must(t, err)
	return objects
}

func as[T any](t *testing.T, obj *unstructured.Unstructured) (typed T) {
	t.Helper()
	cluster.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &typed))
	return typed
}

func differ[T any](what string, want, got T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return nil
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if err := differ(what, want, got); err != nil {
		t.Error(err)
	}
}
