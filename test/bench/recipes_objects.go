package main

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/watchwright/watchwright/test/cluster"
)

const (
	appNamespace = "apps"
	// objectsPerRecipe gives the Deployments more inputs than the template handler watches one by one.
	objectsPerRecipe = 40
)

// appObjects gives work to the recipes that are not about namespaces. NAME is replaced.
const appObjects = `
{apiVersion: example.watchwright.dev/v1, kind: WebApp, metadata: {name: web-NAME}, spec: {image: web, replicas: 0, host: NAME.example.com}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: NAME}
spec: {issuerRef: {name: ca}}
status: {notAfter: "2030-01-01T00:00:00Z", conditions: [{type: Ready, status: "True", reason: Ready}]}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: NAME}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}}
---` + configuredDeployment

// configuredDeployment uses a ConfigMap and a Secret, and asks to be restarted when they change.
const configuredDeployment = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: NAME}, data: {setting: a}}
---
{apiVersion: v1, kind: Secret, metadata: {name: NAME}, stringData: {password: a}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, labels: {restart-on-change: "true"}, annotations: {reloader.stakater.com/auto: "true"}}
spec:
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec: {containers: [{name: app, image: app, envFrom: [{configMapRef: {name: NAME}}, {secretRef: {name: NAME}}]}]}`

func appName(i int) string { return fmt.Sprintf("app-%02d", i) }

const teamPrefix = "team-"

func teamName(i int) string { return fmt.Sprintf("%s%05d", teamPrefix, i) }

// teamFolders are the folders of the registry in which each team namespace gets one child.
var teamFolders = []string{"secrets", "limitranges", "resourcequotas", "rolebindings", "networkpolicies"}

// ofTeams is the range of a folder's keys that belong to team namespaces.
func ofTeams(folder string) keyRange {
	start := "/registry/" + folder + "/" + teamPrefix
	return keyRange{Key: []byte(start), End: []byte(start + "\xff")}
}

func (s *server) prepareRecipes(ctx context.Context) error {
	if _, err := cluster.Binary(ctx); err != nil {
		return err
	}
	objects := func(file string) string { return cluster.Path("examples", "recipes", "objects", file) }
	if err := s.ApplyFiles(ctx, "", objects("webapp-crd.yaml"), objects("certificate-crd.yaml")); err != nil {
		return err
	}
	for _, name := range []string{"infra", appNamespace} {
		if err := s.createNamespace(ctx, name); err != nil {
			return err
		}
	}
	if _, err := s.Apply(ctx, "infra", "{apiVersion: v1, kind: Secret, metadata: {name: registry}, stringData: {token: first}}"); err != nil {
		return err
	}
	return inParallel(ctx, objectsPerRecipe, func(ctx context.Context, i int) error {
		_, err := s.Apply(ctx, appNamespace, strings.ReplaceAll(appObjects, "NAME", appName(i)))
		return err
	})
}

// resetTeams removes every team namespace and its children, and creates n new ones.
func (s *server) resetTeams(ctx context.Context, n int) error {
	for _, folder := range append([]string{"namespaces"}, teamFolders...) {
		if err := s.removeRange(ctx, ofTeams(folder)); err != nil {
			return err
		}
	}
	err := inParallel(ctx, n, func(ctx context.Context, i int) error {
		meta := metav1.ObjectMeta{Name: teamName(i), Labels: map[string]string{"team": fmt.Sprint("group-", i)}}
		_, err := s.Kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return s.waitForIdle(ctx)
}

// waitForTeams returns once every team namespace has its children.
func (s *server) waitForTeams(ctx context.Context, p *cluster.Process, teams int) error {
	return p.WaitUntil(ctx, func() error {
		for _, folder := range teamFolders {
			n, err := s.countRange(ctx, ofTeams(folder))
			if err != nil {
				return err
			}
			if n != teams {
				return fmt.Errorf("%d team namespaces have %d %s", teams, n, folder)
			}
		}
		return nil
	})
}

// checkRecipes makes sure that all six recipes are running, and have done their work without a failure.
func (s *server) checkRecipes(ctx context.Context, w *cluster.Watchwright) error {
	m, err := w.Metrics(ctx)
	if err != nil {
		return err
	}
	ingresses, err := s.count(ctx, "ingress")
	if err != nil {
		return err
	}
	failing := m.Select("watchwright_handler_failing_keys")
	if len(failing) != 6 || failing.Sum("watchwright_handler_failing_keys") > 0 {
		return fmt.Errorf("want six handlers with no failing key, and have %v:\n%s", failing, w.Tail(20))
	}
	if gauges := len(m.Select("certificate_status_condition")); gauges != objectsPerRecipe || ingresses != objectsPerRecipe {
		return fmt.Errorf("there are %d conditions and %d Ingresses, want %d each:\n%s", gauges, ingresses, objectsPerRecipe, w.Tail(20))
	}
	return nil
}
