# ../trainer with the feature gate TrainJobStatus, so that training code can report its progress: see docs/trainer.md.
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
# Only the leader runs the status server, and the Service would send requests to a standby too.
replicas:
  - {name: watchwright, count: 1}
