apiVersion: v1
kind: ConfigMap
{{ include "watchwright.metadata" (list "watchwright-spec" .) }}
data:
  spec.yaml: {{ include "watchwright.spec" . | toJson }}
