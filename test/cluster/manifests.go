package cluster

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

// Manifests are objects that a pinned module ships. They are read from the module cache, never committed.
type Manifests struct {
	// Tool is the folder in test/tools whose go.mod pins Module.
	Tool, Module string
	// Path, inside the module, is a pattern that ends in ".yaml", or else a kustomization's folder.
	Path string
}

const (
	trainerModule = "github.com/kubeflow/trainer/v2"
	jobSetModule  = "sigs.k8s.io/jobset"
)

// What the pinned modules ship.
var (
	TrainerCRDs = Manifests{"trainer", trainerModule, "manifests/base/crds/trainer.*.yaml"}
	// TrainerRuntimes are the stock ClusterTrainingRuntimes, as a release installs them.
	TrainerRuntimes = Manifests{"trainer", trainerModule, "manifests/overlays/runtimes"}
	// TrainerWebhooks and JobSetWebhooks are for [Cluster.RegisterWebhooks].
	TrainerWebhooks = Manifests{"trainer", trainerModule, "manifests/base/webhook"}
	JobSetWebhooks  = Manifests{"trainer", jobSetModule, "config/components/webhook"}
	JobSetCRDs      = Manifests{"trainer", jobSetModule, "config/components/crd/bases/*.yaml"}
	KueueCRDs       = Manifests{"kueue", "sigs.k8s.io/kueue", "config/components/crd/bases/*.yaml"}
	MPIJobCRDs      = Manifests{"kueue", "github.com/kubeflow/mpi-operator", "manifests/base/kubeflow.org_mpijobs.yaml"}

	// Trainer is all that a TrainJob needs.
	Trainer = []Manifests{TrainerCRDs, JobSetCRDs, TrainerRuntimes}
)

// Objects reads the manifests. It needs no cluster.
func (m Manifests) Objects(ctx context.Context) ([]*unstructured.Unstructured, error) {
	dir, err := ModuleDir(ctx, m.Tool, m.Module)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, m.Path)
	if !strings.HasSuffix(path, ".yaml") {
		return Kustomize(path)
	}
	files, err := filepath.Glob(path)
	if err != nil || len(files) == 0 {
		return nil, fmt.Errorf("no file matches %s", path)
	}
	return DecodeFiles(files...)
}

// Kustomize builds the kustomization in dir.
func Kustomize(dir string) ([]*unstructured.Unstructured, error) {
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
	if err != nil {
		return nil, fmt.Errorf("building %s: %w", dir, err)
	}
	text, err := built.AsYaml()
	if err != nil {
		return nil, err
	}
	return Decode(string(text))
}

// Install applies manifests in order.
func (c *Cluster) Install(ctx context.Context, manifests ...Manifests) error {
	for _, m := range manifests {
		objects, err := m.Objects(ctx)
		if err != nil {
			return err
		}
		if err := c.ApplyObjects(ctx, "", objects...); err != nil {
			return err
		}
	}
	return nil
}
