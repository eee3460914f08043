apiVersion: v1
kind: ServiceAccount
{{ include "watchwright.metadata" (list "watchwright" .) }}
