{{- if .Values.rbac.create }}
{{- if and .Values.spec (not .Values.rbac.roles) }}
  {{- fail "a spec of your own needs its roles: watchwright rbac --spec spec.yaml --leader-elect > rbac.yaml, then --set-file rbac.roles=rbac.yaml" }}
{{- end }}
{{- range regexSplit "(?m)^---\\s*$" (.Values.rbac.roles | default (.Files.Get "files/rbac.yaml")) -1 }}
{{- $role := fromYaml . }}
{{- with $role.Error }}{{ fail (printf "rbac.roles: %s" .) }}{{ end }}
{{- if has $role.kind (list "ClusterRole" "Role") }}
{{- $metadata := dict "name" $.Release.Name "labels" (include "watchwright.labels" $ | fromYaml) }}
{{- with $role.metadata.namespace }}
  {{- $_ := set $metadata "namespace" (eq . "watchwright-system" | ternary $.Release.Namespace .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $role.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role.kind }}
  name: {{ $.Release.Name | quote }}
subjects:
  - kind: ServiceAccount
    name: watchwright
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}
