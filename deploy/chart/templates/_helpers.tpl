{{- define "watchwright.labels" -}}
app.kubernetes.io/name: watchwright
{{- end }}

{{/* Names are fixed, like the Lease's, so a namespace holds one release. Takes the name and the context. */}}
{{- define "watchwright.metadata" -}}
metadata:
  name: {{ first . }}
  namespace: {{ (last .).Release.Namespace | quote }}
  labels:
    {{ include "watchwright.labels" . }}
{{- end }}

{{- define "watchwright.spec" -}}
{{- if not .Values.spec }}
  {{- .Files.Get "files/spec.yaml" }}
{{- else if kindIs "string" .Values.spec }}
  {{- .Values.spec }}
{{- else }}
  {{- /* Helm has read an unquoted !label as a YAML tag and left nothing, which would select everything. */}}
  {{- range $watch := .Values.spec.watches }}
    {{- range list "labelSelector" "namespaceSelector" "when" }}
      {{- if and (hasKey $watch .) (not (get $watch .)) }}
        {{- fail (printf "spec: %s of watch %v is empty; quote a value that starts with \"!\", or remove the field" . $watch.name) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- merge (dict) .Values.spec (dict "apiVersion" "watchwright.dev/v1alpha1" "kind" "WatchSpec") | toYaml }}
{{- end }}
{{- end }}
