package main

import (
	"context"
	"fmt"
	"log"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/watchwright/watchwright/test/cluster"
)

// runReloader runs Reloader on its defaults until it has restarted a Deployment for a change to its ConfigMap, and for
// one to its Secret. It acts on neither before its cache of that kind has synced. Only the memory is measured.
func (s *server) runReloader(ctx context.Context) (run recipeRun, err error) {
	log.Print("Reloader")
	p, err := s.StartProcess(ctx, cluster.Command{Program: "reloader", Env: []string{"KUBECONFIG=" + s.Kubeconfig, "KUBERNETES_NAMESPACE="}})
	if err != nil {
		return run, err
	}
	defer p.Kill()
	name := appName(0)
	get := func() (*appsv1.Deployment, error) {
		return s.Kube.AppsV1().Deployments(appNamespace).Get(ctx, name, metav1.GetOptions{})
	}
	// Reloader restarts a Deployment by giving its container a variable for each object that has changed.
	for i, resource := range []string{"configmaps", "secrets"} {
		client := s.Dynamic.Resource(schema.GroupVersionResource{Version: "v1", Resource: resource}).Namespace(appNamespace)
		err := p.WaitUntil(ctx, func() error {
			// A change that comes before the first list goes unnoticed, so it is repeated. The digits are also valid base64.
			patch := fmt.Appendf(nil, `{"data":{"changed":"%020d"}}`, time.Now().UnixNano())
			if _, err := client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
				return err
			}
			if err := sleep(ctx, time.Second); err != nil {
				return err
			}
			deployment, err := get()
			if err == nil && len(deployment.Spec.Template.Spec.Containers[0].Env) <= i {
				err = fmt.Errorf("a change to one of the %s has not restarted %s", resource, name)
			}
			return err
		})
		if err != nil {
			return run, err
		}
	}
	run.peak, run.anonymous, err = memoryOf(p)
	return run, err
}
