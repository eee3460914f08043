# The Kubeflow Trainer controller's replacement, for a cluster that does not have that controller. It brings
# Trainer's Service, webhook configurations and version. Where Trainer is installed, use ../beside-trainer.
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
  # As "watchwright rbac -n kubeflow-system" names them, so that the base can be installed in the same cluster.
  - target: {group: rbac.authorization.k8s.io, name: watchwright}
    patch: |
      - {op: replace, path: /metadata/name, value: "watchwright:kubeflow-system"}
  # This Service stays on plain HTTP, although the Pod's port named "metrics" now has TLS.
  - target: {kind: Service, name: watchwright-metrics}
    patch: |
      - {op: replace, path: /spec/ports/0/targetPort, value: 8080}
  # JobSet lives in this namespace too, so it is not ours to label or delete.
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: Namespace
      metadata:
        name: watchwright-system
