# Runs the teams' WatchSpec objects, and no spec of its own. Apply ../../crds first: deleting this overlay then leaves them in place.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - path: rbac.yaml
  - target: {kind: Deployment, name: watchwright}
    patch: |-
      - {op: test, path: /spec/template/spec/containers/0/args/1, value: --spec=/etc/watchwright/spec.yaml}
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: --watch-specs}
