{{- $s := include "watchwright.settings" . | fromYaml -}}
{{- if .Values.rbac.create }}
{{- if and .Values.spec (not .Values.rbac.roles) }}
  {{- fail "a spec of your own needs its roles: watchwright rbac --spec spec.yaml --leader-elect > rbac.yaml, then --set-file rbac.roles=rbac.yaml" }}
{{- end }}
{{- /* The bindings say which namespace the roles were printed for. */}}
{{- $printedFor := "watchwright-system" }}
{{- $roles := list }}
{{- range regexSplit "(?m)^---\\s*$" (.Values.rbac.roles | default (.Files.Get "files/rbac.yaml")) -1 }}
  {{- $object := fromYaml . }}
  {{- with $object.Error }}{{ fail (printf "rbac.roles: %s" .) }}{{ end }}
  {{- if has $object.kind (list "ClusterRole" "Role") }}{{ $roles = append $roles $object }}{{ end }}
  {{- range $object.subjects }}{{ $printedFor = .namespace | default $printedFor }}{{ end }}
{{- end }}

{{- /* The rules for that namespace move to the release's. If the spec names it too, only the Lease's do. */}}
{{- $specNamesIt := regexMatch (printf "(^|[^-a-z0-9])%s($|[^-a-z0-9])" $printedFor) (include "watchwright.spec" .) }}
{{- $rulesIn := dict }}
{{- range $role := $roles }}
  {{- range $role.rules }}
    {{- $forLease := and (has "leases" (.resources | default list)) (or (has "create" .verbs) (has "update" .verbs)) }}
    {{- if and $s.trainer $forLease (has "watchwright" (.resourceNames | default list)) }}
      {{- $_ := set . "resourceNames" (list "trainer.kubeflow.org") }}
    {{- end }}
    {{- $namespace := $role.metadata.namespace | default "" }}
    {{- if and (eq $namespace $printedFor) (or $forLease (not $specNamesIt)) }}{{ $namespace = $.Release.Namespace }}{{ end }}
    {{- $_ := set $rulesIn $namespace (append (get $rulesIn $namespace | default list) .) }}
  {{- end }}
{{- end }}
{{- range $namespace, $rules := $rulesIn }}{{ include "watchwright.role" (list "controller" $namespace $rules $) }}{{ end }}

{{- /* What the chart's own flags need, beyond the spec. */}}
{{- if .Values.specSelector }}
  {{- $read := dict "apiGroups" (list "") "resources" (list "configmaps") "verbs" (list "list" "watch") }}
  {{- $record := dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create") }}
  {{- include "watchwright.role" (list "spec-reader" .Release.Namespace (list $read $record) .) }}
{{- end }}
{{- if (.Values.watchSpecs).enabled }}
  {{- $read := dict "apiGroups" (list "watchwright.dev") "resources" (list "watchspecs") "verbs" (list "list" "patch" "watch") }}
  {{- $report := dict "apiGroups" (list "watchwright.dev") "resources" (list "watchspecs/status") "verbs" (list "patch") }}
  {{- $act := dict "apiGroups" (list "") "resources" (list "serviceaccounts") "verbs" (list "impersonate") }}
  {{- include "watchwright.role" (list "watch-specs" "" (list $read $report $act) .) }}
{{- end }}
{{- $clusterRules := list }}
{{- if $s.webhooks }}
  {{- $maintain := list "get" "list" "patch" "watch" }}
  {{- $secrets := dict "apiGroups" (list "") "resources" (list "secrets") }}
  {{- $rules := list (merge (dict "verbs" (list "create")) $secrets) (merge (dict "verbs" $maintain "resourceNames" (list $s.secret)) $secrets) }}
  {{- include "watchwright.role" (list "serving" .Release.Namespace $rules .) }}
  {{- range include "watchwright.webhookConfigurations" . | fromYamlArray }}
    {{- $clusterRules = append $clusterRules (dict "apiGroups" (list "admissionregistration.k8s.io") "resources" (list (printf "%ss" (lower .kind))) "resourceNames" (list .metadata.name) "verbs" $maintain) }}
  {{- end }}
{{- end }}
{{- if $s.metricsAuth }}
  {{- range $group, $resource := dict "authentication.k8s.io" "tokenreviews" "authorization.k8s.io" "subjectaccessreviews" }}
    {{- $clusterRules = append $clusterRules (dict "apiGroups" (list $group) "resources" (list $resource) "verbs" (list "create")) }}
  {{- end }}
{{- end }}
{{- with $clusterRules }}{{ include "watchwright.role" (list "serving" "" . $) }}{{ end }}
{{- end }}
