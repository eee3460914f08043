{{- $s := include "watchwright.settings" . | fromYaml -}}
{{- if and $s.webhooks (ne $s.trainer "beside") }}
apiVersion: v1
kind: Service
{{ include "watchwright.metadata" (list $s.service .) }}
spec:
  selector: {{- toYaml $s.selector | nindent 4 }}
  ports:
    - name: webhook-server
      port: 443
      targetPort: webhook
    {{- if $s.trainer }}
    - name: status-server
      port: 10443
      targetPort: status-server
    {{- end }}
{{- range include "watchwright.webhookConfigurations" . | fromYamlArray }}
{{- range .webhooks }}
  {{- $path := required (printf "webhooks.configurations: %v needs clientConfig.service.path" .name) (dig "clientConfig" "service" "path" "" .) }}
  {{- /* Watchwright fills in the caBundle. */}}
  {{- $_ := set . "clientConfig" (dict "service" (dict "name" $s.service "namespace" $.Release.Namespace "path" $path)) }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
