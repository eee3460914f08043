{{- $s := include "watchwright.settings" . | fromYaml -}}
{{- if eq $s.trainer "alone" }}
{{- range regexSplit "(?m)^---\\s*$" (.Files.Get "files/trainer-version.yaml") -1 }}
---
{{ merge (dict "metadata" (dict "namespace" $.Release.Namespace)) (fromYaml .) | toYaml }}
{{- end }}
{{- end }}

{{- /*
If Trainer's Service does not select our Pods, admission fails as soon as Trainer is stopped, so refuse now.
"helm template" sees no cluster, and skips this check.
*/}}
{{- if and (eq $s.trainer "beside") (lookup "v1" "Namespace" "" "default") }}
  {{- $service := lookup "v1" "Service" .Release.Namespace $s.service }}
  {{- if not $service }}
    {{- fail (printf "Trainer's Service %s is not in namespace %s: install into Trainer's namespace and check trainer.release, or set trainer.mode=alone if Trainer is not installed" $s.service .Release.Namespace) }}
  {{- end }}
  {{- range $key, $value := $service.spec.selector }}
    {{- if ne (get $s.podLabels $key | toString) $value }}
      {{- fail (printf "Trainer's Service %s selects %s=%s, which our Pods would lack: check trainer.release, or add the label to podLabels" $s.service $key $value) }}
    {{- end }}
  {{- end }}
{{- end }}
