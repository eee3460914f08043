{{- $s := include "watchwright.settings" . | fromYaml -}}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- if and (or $s.trainer (not .Values.spec)) (semverCompare "<1.32.0-0" $version) }}
  {{- fail (printf "TrainJobs, which the default spec runs, need Kubernetes 1.32 or later: %s refuses the CRDs of Trainer and JobSet" $version) }}
{{- end }}
{{- if and $s.webhooks (semverCompare "<1.30.0-0" $version) }}
  {{- fail (printf "webhooks need Kubernetes 1.30 or later: %s has no preStop sleep, without which a rollout drops requests" $version) }}
{{- end }}
