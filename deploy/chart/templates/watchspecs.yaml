{{- if and (.Values.watchSpecs).enabled (ne (.Values.watchSpecs).crd false) }}
{{- /* Deleting the CRD would delete every team's WatchSpecs, so it outlives the release. */}}
{{- $crd := .Files.Get "files/watchspecs.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
{{- if .Values.rbac.create }}
---
{{ .Files.Get "files/watchspecs-roles.yaml" }}
{{- end }}
{{- end }}
