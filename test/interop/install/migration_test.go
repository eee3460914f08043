//go:build interop

package install_test

import (
	"strings"
	"testing"

	"github.com/watchwright/watchwright/test/install"
)

var trainerSources = map[string]string{"Trainer's chart": install.TrainerFromHelm, "Trainer's manifests": install.TrainerFromKustomize}

func TestMigrationSurvivesAnUpgradeOfTrainer(t *testing.T) {
	t.Parallel()
	for name, from := range trainerSources {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.ApplyTrainer(t, from)
			for _, with := range []string{install.WithHelm, install.WithKustomize} {
				before := w.trainerObjects(t, "metadata.resourceVersion")
				w.Run(t, install.Commands(t, "2. Start Watchwright", with))
				w.waitForBackends(t, trainer, "webhook-server", trainer+":9443", "watchwright-trainer:9443", "watchwright-trainer:9443")
				if after := w.trainerObjects(t, "metadata.resourceVersion"); after != before {
					t.Errorf("%s: the versions of Trainer's objects went from %s to %s", with, before, after)
				}
				w.Run(t, install.Commands(t, "3. Stop Trainer", from))
				w.ApplyTrainer(t, from)
				w.waitForTakeover(t)

				before = w.trainerObjects(t, "metadata.uid")
				w.Run(t, install.Commands(t, "Going back", with, from))
				w.waitForBackends(t, trainer, "webhook-server", trainer+":9443")
				if after := w.trainerObjects(t, "metadata.uid"); after != before {
					t.Errorf("%s: the UIDs of Trainer's objects went from %s to %s", with, before, after)
				}
			}
		})
	}
}

func TestANewCluster(t *testing.T) {
	w := newWorld(t)
	mustFail(t, w, install.Commands(t, "2. Start Watchwright", install.WithHelm), "set trainer.mode=alone")
	for _, with := range []string{install.WithHelm, install.WithKustomize} {
		w.Run(t, install.Commands(t, "A new cluster", with))
		w.waitForBackends(t, trainer, "webhook-server", "watchwright:9443", "watchwright:9443")
		if version := w.trainerObjects(t, "data.kubeflow_trainer_version"); version != "v2.4.0" {
			t.Errorf("%s: the SDK would find the version %q", with, version)
		}
		w.Run(t, install.Commands(t, "3. Remove Watchwright", with))
	}

	// The released overlay is upgraded in place.
	w.Run(t, `
kubectl apply --server-side -k released/deploy/overlays/trainer
kubectl apply --server-side -k deploy/overlays/trainer
kubectl -n kubeflow-system rollout status deployment/watchwright`)
	w.waitForBackends(t, trainer, "webhook-server", "watchwright:9443", "watchwright:9443")
	w.waitForBackends(t, "watchwright-metrics", "metrics", "watchwright:8080", "watchwright:8080")
}

func TestChartFitsAnotherReleaseOfTrainer(t *testing.T) {
	w := newWorld(t)
	w.Run(t, `helm install ml "$TRAINER_CHART" -n kubeflow-system --create-namespace --set manager.replicas=0,manager.selectorLabels.team=a`)
	const ours = "helm install watchwright deploy/chart -n kubeflow-system -f deploy/chart/values-trainer.yaml"
	mustFail(t, w, ours, "Service "+trainer+" is not in namespace")
	mustFail(t, w, ours+" --set trainer.release=ml", "selects team=a")
	w.Run(t, ours+" --set trainer.release=ml,podLabels.team=a")
	w.waitForBackends(t, "ml-"+trainer, "webhook-server", "watchwright-trainer:9443", "watchwright-trainer:9443")
	if out := w.Run(t, "kubectl -n kubeflow-system get deployment watchwright-trainer -o yaml"); !strings.Contains(out, "--webhook-hosts=ml-"+trainer+".") {
		t.Errorf("the certificate would not be for Trainer's Service:\n%s", out)
	}

	// With --reuse-values, Helm gives the templates none of the values that the released chart lacked.
	w.Run(t, `
helm install old released/deploy/chart -n old --create-namespace
helm upgrade old deploy/chart -n old --reuse-values
helm upgrade old deploy/chart -n old --reuse-values --set metrics.secure=true,networkPolicy.enabled=true
kubectl -n old get deployment watchwright -o yaml | grep -e --metrics-auth=true
kubectl -n old get networkpolicy watchwright -o yaml | grep 'metrics: enabled'`)
}
