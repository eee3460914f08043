{{- $s := include "watchwright.settings" . | fromYaml -}}
{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "watchwright.metadata" (list "watchwright" .) }}
spec:
  podSelector:
    matchLabels:
      watchwright.dev/app: watchwright
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: {{ $s.ports.webhook }}
      {{- with .Values.networkPolicy.webhooksFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - port: 10443
    - ports:
        - port: {{ $s.ports.metrics }}
        - port: {{ $s.ports.secureMetrics }}
      {{- if kindIs "invalid" .Values.networkPolicy.metricsFrom }}
      from:
        - namespaceSelector:
            matchLabels:
              metrics: enabled
      {{- else }}
      from: {{- toYaml .Values.networkPolicy.metricsFrom | nindent 8 }}
      {{- end }}
{{- end }}
