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

{{/*
What follows from the values, as YAML. Values that chart 0.1.0 lacked are read with "dig", because
"helm upgrade --reuse-values" does not add their defaults.
*/}}
{{- define "watchwright.settings" -}}
{{- $values := .Values.AsMap }}
{{- $mode := dig "trainer" "mode" "" $values | default "" }}
{{- if not (has $mode (list "" "beside" "alone")) }}
  {{- fail (printf "trainer.mode must be \"beside\", \"alone\" or empty, not %v" $mode) }}
{{- end }}
{{- $service := "watchwright-webhook" }}
{{- $secret := "watchwright-webhook-cert" }}
{{- $selector := dict "app.kubernetes.io/name" "watchwright" }}
{{- $labels := dict "app.kubernetes.io/name" "watchwright" "watchwright.dev/app" "watchwright" }}
{{- $release := dig "trainer" "release" "" $values | default "kubeflow-trainer" | toString }}
{{- if $mode }}
  {{- $service = printf "%s-controller-manager" (contains "kubeflow-trainer" $release | ternary $release (printf "%s-kubeflow-trainer" $release)) }}
  {{- $secret = "kubeflow-trainer-webhook-cert" }}
  {{- $_ := set $labels "app.kubernetes.io/component" "manager" }}
{{- end }}
{{- if eq $mode "beside" }}
  {{- /* Trainer's Service must select our Pods as it is, so they take its labels and we select by our own. */}}
  {{- $labels = merge (dict "app.kubernetes.io/name" "kubeflow-trainer" "app.kubernetes.io/instance" $release "app.kubernetes.io/part-of" "kubeflow") $labels }}
  {{- $selector = dict "watchwright.dev/app" "watchwright" }}
{{- end }}
{{- $secure := dig "metrics" "secure" false $values }}
{{- $ports := dict }}
{{- range $name, $default := dict "webhook" 9443 "metrics" 8080 "secureMetrics" 8443 "health" 8081 "debug" 8082 }}
  {{- $port := dig "ports" $name $default $values | default $default }}
  {{- if or (not (regexMatch "^[0-9]+$" (toString $port))) (gt (int $port) 65535) (has (int $port) (values $ports)) }}
    {{- fail (printf "ports.%s must be a number from 1 to 65535 that no other port has, not %v" $name $port) }}
  {{- end }}
  {{- $_ := set $ports $name (int $port) }}
{{- end }}
{{- dict
  "ports" $ports
  "trainer" $mode
  "selector" $selector
  "podLabels" (merge (dict) $selector (.Values.podLabels | default dict) $labels)
  "webhooks" (or (ne $mode "") (dig "webhooks" "enabled" false $values))
  "service" (dig "webhooks" "serviceName" "" $values | default $service)
  "secret" (dig "webhooks" "secretName" "" $values | default $secret)
  "secureMetrics" $secure
  "metricsAuth" (and $secure (dig "metrics" "auth" true $values))
  "plainMetrics" (or (not $secure) (dig "metrics" "keepPlain" false $values))
  | toYaml }}
{{- end }}

{{/* The webhook configurations among the documents that were given, or among Trainer's, as a YAML list. */}}
{{- define "watchwright.webhookConfigurations" -}}
{{- $text := dig "webhooks" "configurations" "" .Values.AsMap }}
{{- if and (not $text) .Values.spec (not (include "watchwright.settings" . | fromYaml).trainer) }}
  {{- fail "webhooks for a spec of your own need their configurations: --set-file webhooks.configurations=webhooks.yaml" }}
{{- end }}
{{- $found := list }}
{{- range regexSplit "(?m)^---\\s*$" ($text | default (.Files.Get "files/trainer-webhooks.yaml")) -1 }}
  {{- $object := fromYaml . }}
  {{- with $object.Error }}{{ fail (printf "webhooks.configurations: %s" .) }}{{ end }}
  {{- if has $object.kind (list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration") }}
    {{- $found = append $found $object }}
  {{- end }}
{{- end }}
{{- if not $found }}{{ fail "webhooks.configurations holds no MutatingWebhookConfiguration or ValidatingWebhookConfiguration" }}{{ end }}
{{- toYaml $found }}
{{- end }}

{{/*
A role and its binding. Takes its purpose, the namespace (empty for a ClusterRole), the rules and the context.
No other release has the name, and neither has a role that "watchwright rbac" prints.
*/}}
{{- define "watchwright.role" -}}
{{- $name := printf "%s:%s:%s" (last .).Release.Name (last .).Release.Namespace (first .) }}
{{- $kind := empty (index . 1) | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "watchwright.labels" . | fromYaml) }}
{{- with index . 1 }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- index . 2 | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  - kind: ServiceAccount
    name: watchwright
    namespace: {{ (last .).Release.Namespace | quote }}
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
