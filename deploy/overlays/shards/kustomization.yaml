# Runs the base as a StatefulSet of four shards. Each Pod takes its shard from its index.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target: {kind: Deployment, name: watchwright}
    path: statefulset.yaml
    options:
      allowKindChange: true
  - path: role.yaml
