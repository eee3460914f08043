# docs/operating.md says what to do about each. The label "namespace" is that of the installation.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: watchwright
spec:
  groups:
    - name: watchwright
      rules:
        - alert: WatchwrightDown
          expr: absent(up{job="watchwright"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No Watchwright replica answers a scrape.
        - alert: WatchwrightNoLeader
          expr: max by (namespace) (watchwright_leader{job="watchwright"}) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica is the leader, so nothing is reconciled.
        - alert: WatchwrightHandlerHeld
          expr: max by (namespace, handler) (watchwright_handler_held{job="watchwright"}) == 1
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Handler {{ $labels.handler }} is paused, because one of its watches is not synced.
        - alert: WatchwrightWatchBroken
          expr: max by (namespace, watch, state) (watchwright_watch_state{job="watchwright", state=~"Syncing|Forbidden|Degraded|Failed"}) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Watch {{ $labels.watch }} is {{ $labels.state }}.
        - alert: WatchwrightCacheNearBudget
          expr: max by (namespace, watch) (watchwright_cache_bytes{job="watchwright"} / watchwright_cache_max_bytes{job="watchwright"}) > 0.8
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Watch {{ $labels.watch }} uses over 80% of its maxBytes.
        - alert: WatchwrightReloadFailed
          expr: min by (namespace) (watchwright_reload_success{job="watchwright"}) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The latest version of a spec is refused, and a restarted replica would not run that spec.
        - alert: WatchwrightHandlerFailing
          expr: |
            sum by (namespace, handler) (rate(watchwright_reconcile_total{job="watchwright", result=~"error|timeout"}[10m]))
              / sum by (namespace, handler) (rate(watchwright_reconcile_total{job="watchwright"}[10m])) > 0.25
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over a quarter of the reconciles of handler {{ $labels.handler }} fail.
        - alert: WatchwrightHandlerPanicked
          expr: sum by (namespace, handler) (increase(watchwright_reconcile_total{job="watchwright", result="panic"}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Handler {{ $labels.handler }} has panicked.
        - alert: WatchwrightHandlerStalled
          expr: sum by (namespace, handler) (watchwright_handler_stalled_runs{job="watchwright"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A reconcile of handler {{ $labels.handler }} is still running after its timeout.
        - alert: WatchwrightHandlerLooping
          expr: sum by (namespace, handler) (watchwright_handler_looping_keys{job="watchwright"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: An object keeps triggering itself in handler {{ $labels.handler }}.
        - alert: WatchwrightDeletionsHeld
          expr: sum by (namespace, handler) (watchwright_handler_held_deletions{job="watchwright"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Handler {{ $labels.handler }} holds deletions until an edit of its spec is confirmed or undone.
        - alert: WatchwrightWritesUndone
          expr: sum by (namespace, handler) (max_over_time(watchwright_handler_undone_writes{job="watchwright"}[2m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Something keeps undoing a write of handler {{ $labels.handler }}.
        - alert: WatchwrightQueueBacklog
          expr: max by (namespace, handler) (watchwright_queue_depth{job="watchwright"} and on (namespace, pod) watchwright_leader{job="watchwright"} == 1) > 100
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over 100 keys wait for handler {{ $labels.handler }}.
        - alert: WatchwrightBackfillIncomplete
          expr: |
            min by (namespace, watch) (
              watchwright_backfill_complete{job="watchwright"}
              and on (namespace, pod) watchwright_leader{job="watchwright"} == 1
              unless on (namespace, pod, watch) watchwright_watch_state{job="watchwright", state="WaitingForKind"} == 1
            ) == 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: The backfill of watch {{ $labels.watch }} has not finished.
        - alert: WatchwrightAPIErrors
          expr: |
            sum by (namespace) (rate(watchwright_api_requests_total{job="watchwright", code=~"error|401|429|5.."}[10m]))
              / sum by (namespace) (rate(watchwright_api_requests_total{job="watchwright"}[10m])) > 0.1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over a tenth of the requests to the API server fail.
        - alert: WatchwrightWebhookFailing
          expr: sum by (namespace, webhook) (rate(watchwright_admission_requests_total{job="watchwright", result=~"error|timeout"}[5m])) > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Calls of webhook {{ $labels.webhook }} fail.
        - alert: WatchwrightCertificateExpiring
          expr: min by (namespace) (watchwright_admission_certificate_expiry_timestamp_seconds{job="watchwright"}) - time() < 7 * 86400
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The webhooks' certificate is missing or expires within a week.
        - alert: WatchwrightTrainJobsStalled
          expr: sum by (namespace) (watchwright_trainjobs{job="watchwright", state="Stalled"}) > 0
          for: 30m
          labels: {severity: info}
          annotations:
            summary: Some TrainJobs are stuck. Their Stalled condition says why.
