{{- $s := include "watchwright.settings" . | fromYaml -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "watchwright.metadata" (list "watchwright" .) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $s.selector | nindent 6 }}
