# Stands in for the Kubeflow Trainer controller: see docs/trainer-migration.md. It shares Trainer's Lease,
# Service, certificate and webhooks, and leaves Trainer's Deployment and roles alone, as the way back.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow-system
resources:
  - ../../base
  - webhooks.yaml
  - version.yaml
patches:
  - path: deployment.yaml
  - path: rbac.yaml
  # JobSet lives in this namespace too, so it is not ours to label or delete.
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: Namespace
      metadata:
        name: watchwright-system
