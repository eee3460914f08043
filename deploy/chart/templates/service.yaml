{{- $s := include "watchwright.settings" . | fromYaml -}}
apiVersion: v1
kind: Service
{{ include "watchwright.metadata" (list "watchwright-metrics" .) }}
spec:
  selector: {{- toYaml $s.selector | nindent 4 }}
  ports:
    {{- if $s.plainMetrics }}
    - name: metrics
      port: 8080
      targetPort: {{ if $s.secureMetrics }}{{ $s.ports.metrics }}{{ else }}metrics{{ end }}
    {{- else }}
    - name: https-metrics
      port: 8443
      targetPort: metrics
    {{- end }}
