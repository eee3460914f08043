# ../trainer with the feature gate TrainJobWorkloadAwareScheduling, for Kubernetes' own gang scheduling: see docs/trainer.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow-system
resources:
  - ../trainer
  - rbac.yaml
configMapGenerator:
  - name: watchwright-spec
    namespace: kubeflow-system
    behavior: replace
    files: [spec.yaml]
    options:
      disableNameSuffixHash: true
