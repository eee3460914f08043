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

// These are the commands of the released migration page.
const releasedMigration = `
mkdir site && echo 'resources: [../released/deploy/overlays/trainer]' > site/kustomization.yaml
kubectl apply --server-side --force-conflicts --field-manager=watchwright -k site
kubectl -n kubeflow-system rollout status deployment/watchwright
kubectl -n kubeflow-system scale deployment/kubeflow-trainer-controller-manager --replicas=0
sed -i 's#released/##' site/kustomization.yaml`

func TestWayForwardFromTheReleasedMigration(t *testing.T) {
	t.Parallel()
	const section = "If you applied overlays/trainer over Trainer"
	const upgrade = `helm upgrade kubeflow-trainer "$TRAINER_CHART" -n kubeflow-system --reuse-values --set manager.replicas=0`
	check := func(t *testing.T, w world, from string) {
		w.waitForTakeover(t)
		if managers := w.trainerObjects(t, "metadata.managedFields[*].manager"); strings.Contains(managers, "watchwright") {
			t.Errorf("the field managers of Trainer's objects are %s", managers)
		}
		if paths := strings.Fields(w.trainerObjects(t, "webhooks[*].clientConfig.service.path")); len(paths) != 5 {
			t.Errorf("the webhooks that are left: %v", paths)
		}
		// A new version of Trainer changes a field that was shared.
		w.Run(t, "sed -i 's/^version: .*/version: 2.4.1/' trainer-chart/Chart.yaml; sed -i 's/=v2.4.0/=v2.4.1/' trainer/overlays/manager/kustomization.yaml")
		w.ApplyTrainer(t, from)
		if version := w.trainerObjects(t, "data.kubeflow_trainer_version"); version != "v2.4.1" {
			t.Errorf("after the upgrade Trainer's version is %q", version)
		}
		w.waitForTakeover(t)
	}
	t.Run("Helm stopped at the conflict", func(t *testing.T) {
		w := newWorld(t)
		w.ApplyTrainer(t, install.TrainerFromHelm)
		w.Run(t, releasedMigration)
		mustFail(t, w, upgrade, `conflict with "watchwright"`)
		w.Run(t, install.Commands(t, section, install.TrainerFromHelm))
		check(t, w, install.TrainerFromHelm)
	})
	t.Run("a client-side upgrade emptied the Service", func(t *testing.T) {
		w := newWorld(t)
		w.Run(t, `helm install kubeflow-trainer "$TRAINER_CHART" -n kubeflow-system --create-namespace --server-side=false`)
		w.Run(t, releasedMigration+"\n"+upgrade)
		w.waitForBackends(t, trainer, "webhook-server")
		w.Run(t, strings.ReplaceAll(install.Commands(t, section, install.TrainerFromHelm), " --force-conflicts", ""))
		check(t, w, install.TrainerFromHelm)
	})
	t.Run("Trainer's manifests", func(t *testing.T) {
		w := newWorld(t)
		w.ApplyTrainer(t, install.TrainerFromKustomize)
		w.Run(t, releasedMigration)
		w.Run(t, install.Commands(t, section))
		check(t, w, install.TrainerFromKustomize)
	})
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
