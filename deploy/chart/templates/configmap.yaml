apiVersion: v1
kind: ConfigMap
{{ include "watchwright.metadata" (list "watchwright-spec" .) }}
  annotations:
    kustomize.toolkit.fluxcd.io/substitute: disabled
data:
  spec.yaml: {{ include "watchwright.spec" . | toJson }}
