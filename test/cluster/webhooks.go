package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// RegisterWebhooks applies the webhook configurations among objects, and ignores the rest. A webhook that names
// a Service is sent to the same path at baseURL, such as "https://127.0.0.1:9443". A nil ca leaves caBundle for
// the server to fill. Both it and unregister return once the API server acts on the change.
func (c *Cluster) RegisterWebhooks(ctx context.Context, baseURL string, ca []byte, objects ...*unstructured.Unstructured) (unregister func(context.Context) error, err error) {
	var configurations []*unstructured.Unstructured
	for _, obj := range objects {
		if !strings.HasSuffix(obj.GetKind(), "WebhookConfiguration") {
			continue
		}
		obj = obj.DeepCopy()
		webhooks, _ := obj.Object["webhooks"].([]any)
		for _, item := range webhooks {
			webhook, _ := item.(map[string]any)
			path, _, _ := unstructured.NestedString(webhook, "clientConfig", "service", "path")
			url, _, _ := unstructured.NestedString(webhook, "clientConfig", "url")
			client := map[string]any{"url": cmp.Or(url, baseURL+path)}
			if ca != nil {
				client["caBundle"] = base64.StdEncoding.EncodeToString(ca)
			}
			webhook["clientConfig"] = client
		}
		configurations = append(configurations, obj)
	}
	if err := c.ApplyObjects(ctx, "", configurations...); err != nil {
		return nil, err
	}
	return func(ctx context.Context) error {
		for _, obj := range configurations {
			client, err := c.Resource(ctx, obj.GroupVersionKind(), "")
			if err == nil {
				err = client.Delete(ctx, obj.GetName(), metav1.DeleteOptions{})
			}
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
		return c.SyncWebhooks(ctx)
	}, c.SyncWebhooks(ctx)
}

// SyncWebhooks returns once the API server acts on every change to webhook configurations so far.
//
// The server reads them from caches that keep the order of changes. So it adds a marker of each kind, which
// refuses one probe because it points at a port of ours where nothing listens, and waits for that refusal.
func (c *Cluster) SyncWebhooks(ctx context.Context) error {
	address, err := FreeAddress()
	if err != nil {
		return err
	}
	for _, kind := range []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"} {
		if err := c.awaitMarker(ctx, kind, address); err != nil {
			return fmt.Errorf("waiting for each %s to take effect: %w", kind, err)
		}
	}
	return nil
}

func (c *Cluster) awaitMarker(ctx context.Context, kind, address string) error {
	name := "marker-" + strings.ToLower(rand.Text())
	client, err := c.Resource(ctx, admissionv1.SchemeGroupVersion.WithKind(kind), "")
	if err != nil {
		return err
	}
	if _, err := c.Apply(ctx, "", fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: %s
metadata: {name: %[2]s}
webhooks:
  - name: %[2]s.watchwright.test
    clientConfig: {url: "https://%[3]s"}
    objectSelector: {matchLabels: {marker: %[2]s}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]
    admissionReviewVersions: [v1]
    sideEffects: None
`, kind, name, address)); err != nil {
		return err
	}
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"marker": name}}}
	err = Poll(ctx, Patience, func() error {
		_, err := c.Kube.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil && strings.Contains(err.Error(), name+".watchwright.test") {
			return nil
		}
		return errors.Join(errors.New("the marker is not called yet"), err)
	})
	return errors.Join(err, client.Delete(ctx, name, metav1.DeleteOptions{}))
}
