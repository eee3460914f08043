# Each object names its own namespace: a "namespace" here would also move Roles that are meant for others.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - serviceaccount.yaml
  - rbac.yaml
  - deployment.yaml
  - service.yaml
  - poddisruptionbudget.yaml
labels:
  - pairs:
      app.kubernetes.io/name: watchwright
configMapGenerator:
  - name: watchwright-spec
    namespace: watchwright-system
    files: [spec.yaml]
    options:
      # With a hash in the name, every edit of the spec would restart the Pods.
      disableNameSuffixHash: true
      # Flux's postBuild would take the expressions of a template for its own variables.
      annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}
