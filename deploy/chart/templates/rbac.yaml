{{- $s := include "watchwright.settings" . | fromYaml -}}
{{- if .Values.rbac.create }}
{{- if and .Values.spec (not .Values.rbac.roles) }}
  {{- fail "a spec of your own needs its roles: watchwright rbac --spec spec.yaml --leader-elect > rbac.yaml, then --set-file rbac.roles=rbac.yaml" }}
{{- end }}
{{- range regexSplit "(?m)^---\\s*$" (.Values.rbac.roles | default (.Files.Get "files/rbac.yaml")) -1 }}
{{- $role := fromYaml . }}
{{- with $role.Error }}{{ fail (printf "rbac.roles: %s" .) }}{{ end }}
{{- if has $role.kind (list "ClusterRole" "Role") }}
{{- range $role.rules }}
  {{- if and $s.trainer (has "leases" (.resources | default list)) (has "watchwright" (.resourceNames | default list)) }}
    {{- $_ := set . "resourceNames" (list "trainer.kubeflow.org") }}
  {{- end }}
{{- end }}
{{- $namespace := $role.metadata.namespace | default "" }}
{{- include "watchwright.role" (list $.Release.Name (eq $namespace "watchwright-system" | ternary $.Release.Namespace $namespace) $role.rules $) }}
{{- end }}
{{- end }}

{{- /* What the chart's own flags need, beyond the spec. */}}
{{- if .Values.specSelector }}
  {{- $read := dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "list" "watch") }}
  {{- $record := dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create") }}
  {{- include "watchwright.role" (list (printf "%s-specs" .Release.Name) .Release.Namespace (list $read $record) .) }}
{{- end }}
{{- $name := printf "%s-serving" .Release.Name }}
{{- $clusterRules := list }}
{{- if $s.webhooks }}
  {{- $maintain := list "get" "list" "patch" "watch" }}
  {{- $secrets := dict "apiGroups" (list "") "resources" (list "secrets") }}
  {{- $rules := list (merge (dict "verbs" (list "create")) $secrets) (merge (dict "verbs" $maintain "resourceNames" (list $s.secret)) $secrets) }}
  {{- include "watchwright.role" (list $name .Release.Namespace $rules .) }}
  {{- range include "watchwright.webhookConfigurations" . | fromYamlArray }}
    {{- $clusterRules = append $clusterRules (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list (printf "%ss" (lower .kind))) "resourceNames" (list .metadata.name) "verbs" $maintain) }}
  {{- end }}
{{- end }}
{{- if $s.metricsAuth }}
  {{- range $group, $resource := dict "authentication.k8s.io" "tokenreviews" "authorization.k8s.io" "subjectaccessreviews" }}
    {{- $clusterRules = append $clusterRules (dict "apiGroups" (list $group) "resources" (list $resource) "verbs" (list "create")) }}
  {{- end }}
{{- end }}
{{- with $clusterRules }}{{ include "watchwright.role" (list $name "" . $) }}{{ end }}
{{- end }}
