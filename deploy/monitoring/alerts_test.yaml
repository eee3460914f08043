# For promtool. Each alert has a case in which it fires and a near miss. "go test" runs them, after
# writing the spec of alerts.yaml to rules.yaml.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="watchwright", namespace="ww", pod="a"}', values: 0x60}
      - {series: 'up{job="watchwright", namespace="ww", pod="b"}', values: 0x60}
    alert_rule_test:
      - alertname: WatchwrightDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No Watchwright replica answers a scrape."}
  - interval: 1m
    input_series:
      - {series: 'up{job="watchwright", namespace="ww", pod="a"}', values: 0x60}
      - {series: 'up{job="watchwright", namespace="ww", pod="b"}', values: 1x60}
    alert_rule_test:
      - {alertname: WatchwrightDown, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_leader{job="watchwright", namespace="ww", pod="a"}', values: 0x60}
      - {series: 'watchwright_leader{job="watchwright", namespace="ww", pod="b"}', values: 0x60}
    alert_rule_test:
      - alertname: WatchwrightNoLeader
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ww}
            exp_annotations: {summary: "No replica is the leader, so nothing is reconciled."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_leader{job="watchwright", namespace="ww", pod="a"}', values: 0x60}
      - {series: 'watchwright_leader{job="watchwright", namespace="ww", pod="b"}', values: 1x60}
    alert_rule_test:
      - {alertname: WatchwrightNoLeader, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_handler_held{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 1x60}
    alert_rule_test:
      - alertname: WatchwrightHandlerHeld
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ww, handler: h}
            exp_annotations: {summary: "Handler h is paused, because one of its watches is not synced."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_handler_held{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 1x5 0x55}
    alert_rule_test:
      - {alertname: WatchwrightHandlerHeld, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_watch_state{job="watchwright", namespace="ww", pod="a", watch="w", state="Forbidden"}', values: 1x60}
    alert_rule_test:
      - alertname: WatchwrightWatchBroken
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww, watch: w, state: Forbidden}
            exp_annotations: {summary: "Watch w is Forbidden."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_watch_state{job="watchwright", namespace="ww", pod="a", watch="w", state="Forbidden"}', values: 0x60}
      - {series: 'watchwright_watch_state{job="watchwright", namespace="ww", pod="a", watch="w", state="WaitingForKind"}', values: 1x60}
    alert_rule_test:
      - {alertname: WatchwrightWatchBroken, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_cache_bytes{job="watchwright", namespace="ww", pod="a", watch="w"}', values: 81x60}
      - {series: 'watchwright_cache_max_bytes{job="watchwright", namespace="ww", pod="a", watch="w"}', values: 100x60}
    alert_rule_test:
      - alertname: WatchwrightCacheNearBudget
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww, watch: w}
            exp_annotations: {summary: "Watch w uses over 80% of its maxBytes."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_cache_bytes{job="watchwright", namespace="ww", pod="a", watch="w"}', values: 79x60}
      - {series: 'watchwright_cache_max_bytes{job="watchwright", namespace="ww", pod="a", watch="w"}', values: 100x60}
      - {series: 'watchwright_cache_bytes{job="watchwright", namespace="ww", pod="a", watch="unlimited"}', values: 999x60}
    alert_rule_test:
      - {alertname: WatchwrightCacheNearBudget, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_reload_success{job="watchwright", namespace="ww", pod="a"}', values: 0x60}
      - {series: 'watchwright_reload_success{job="watchwright", namespace="ww", pod="b"}', values: 1x60}
    alert_rule_test:
      - alertname: WatchwrightReloadFailed
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww}
            exp_annotations: {summary: "The latest version of a spec is refused, and a restarted replica would not run that spec."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_reload_success{job="watchwright", namespace="ww", pod="a"}', values: 0x2 1x58}
    alert_rule_test:
      - {alertname: WatchwrightReloadFailed, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_reconcile_total{job="watchwright", namespace="ww", pod="a", handler="h", result="error"}', values: 0+4x60}
      - {series: 'watchwright_reconcile_total{job="watchwright", namespace="ww", pod="a", handler="h", result="success"}', values: 0+6x60}
    alert_rule_test:
      - alertname: WatchwrightHandlerFailing
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww, handler: h}
            exp_annotations: {summary: "Over a quarter of the reconciles of handler h fail."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_reconcile_total{job="watchwright", namespace="ww", pod="a", handler="h", result="error"}', values: 0+1x60}
      - {series: 'watchwright_reconcile_total{job="watchwright", namespace="ww", pod="a", handler="h", result="success"}', values: 0+9x60}
      - {series: 'watchwright_reconcile_total{job="watchwright", namespace="ww", pod="a", handler="idle", result="error"}', values: 5x60}
    alert_rule_test:
      - {alertname: WatchwrightHandlerFailing, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_reconcile_total{job="watchwright", namespace="ww", pod="a", handler="h", result="panic"}', values: 0x54 1x5}
    alert_rule_test:
      - alertname: WatchwrightHandlerPanicked
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww, handler: h}
            exp_annotations: {summary: "Handler h has panicked."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_reconcile_total{job="watchwright", namespace="ww", pod="a", handler="h", result="panic"}', values: 0 1x59}
    alert_rule_test:
      - {alertname: WatchwrightHandlerPanicked, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_handler_stalled_runs{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 1x60}
    alert_rule_test:
      - alertname: WatchwrightHandlerStalled
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww, handler: h}
            exp_annotations: {summary: "A reconcile of handler h is still running after its timeout."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_handler_stalled_runs{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 0x57 1x2}
    alert_rule_test:
      - {alertname: WatchwrightHandlerStalled, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_handler_looping_keys{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 2x60}
    alert_rule_test:
      - alertname: WatchwrightHandlerLooping
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww, handler: h}
            exp_annotations: {summary: "An object keeps triggering itself in handler h."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_handler_looping_keys{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 0x57 1x2}
    alert_rule_test:
      - {alertname: WatchwrightHandlerLooping, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_handler_held_deletions{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 300x60}
      - {series: 'watchwright_handler_undone_writes{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 1x55 0 1x4}
    alert_rule_test:
      - alertname: WatchwrightDeletionsHeld
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww, handler: h}
            exp_annotations: {summary: "Handler h holds deletions until an edit of its spec is confirmed or undone."}
      - alertname: WatchwrightWritesUndone
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww, handler: h}
            exp_annotations: {summary: "Something keeps undoing a write of handler h."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_handler_held_deletions{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 0x50 300x9}
      - {series: 'watchwright_handler_undone_writes{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 0x57 1x2}
    alert_rule_test:
      - {alertname: WatchwrightDeletionsHeld, eval_time: 1h, exp_alerts: []}
      - {alertname: WatchwrightWritesUndone, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_queue_depth{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 101x60}
      - {series: 'watchwright_leader{job="watchwright", namespace="ww", pod="a"}', values: 1x60}
    alert_rule_test:
      - alertname: WatchwrightQueueBacklog
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww, handler: h}
            exp_annotations: {summary: "Over 100 keys wait for handler h."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_queue_depth{job="watchwright", namespace="ww", pod="a", handler="h"}', values: 3x60}
      - {series: 'watchwright_leader{job="watchwright", namespace="ww", pod="a"}', values: 1x60}
      - {series: 'watchwright_queue_depth{job="watchwright", namespace="ww", pod="b", handler="h"}', values: 900x60}
      - {series: 'watchwright_leader{job="watchwright", namespace="ww", pod="b"}', values: 0x60}
    alert_rule_test:
      - {alertname: WatchwrightQueueBacklog, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_backfill_complete{job="watchwright", namespace="ww", pod="a", watch="w"}', values: 0x60}
      - {series: 'watchwright_leader{job="watchwright", namespace="ww", pod="a"}', values: 1x60}
    alert_rule_test:
      - alertname: WatchwrightBackfillIncomplete
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww, watch: w}
            exp_annotations: {summary: "The backfill of watch w has not finished."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_backfill_complete{job="watchwright", namespace="ww", pod="a", watch="w"}', values: 1x60}
      - {series: 'watchwright_leader{job="watchwright", namespace="ww", pod="a"}', values: 1x60}
      - {series: 'watchwright_backfill_complete{job="watchwright", namespace="ww", pod="b", watch="w"}', values: 0x60}
      - {series: 'watchwright_leader{job="watchwright", namespace="ww", pod="b"}', values: 0x60}
      - {series: 'watchwright_backfill_complete{job="watchwright", namespace="ww", pod="a", watch="absent"}', values: 0x60}
      - {series: 'watchwright_watch_state{job="watchwright", namespace="ww", pod="a", watch="absent", state="WaitingForKind"}', values: 1x60}
    alert_rule_test:
      - {alertname: WatchwrightBackfillIncomplete, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_api_requests_total{job="watchwright", namespace="ww", pod="a", code="503"}', values: 0+2x60}
      - {series: 'watchwright_api_requests_total{job="watchwright", namespace="ww", pod="a", code="200"}', values: 0+8x60}
    alert_rule_test:
      - alertname: WatchwrightAPIErrors
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww}
            exp_annotations: {summary: "Over a tenth of the requests to the API server fail."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_api_requests_total{job="watchwright", namespace="ww", pod="a", code="404"}', values: 0+9x60}
      - {series: 'watchwright_api_requests_total{job="watchwright", namespace="ww", pod="a", code="409"}', values: 0+9x60}
    alert_rule_test:
      - {alertname: WatchwrightAPIErrors, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_admission_requests_total{job="watchwright", namespace="ww", pod="a", webhook="v", result="timeout"}', values: 0+1x60}
    alert_rule_test:
      - alertname: WatchwrightWebhookFailing
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ww, webhook: v}
            exp_annotations: {summary: "Calls of webhook v fail."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_admission_requests_total{job="watchwright", namespace="ww", pod="a", webhook="v", result="denied"}', values: 0+9x60}
    alert_rule_test:
      - {alertname: WatchwrightWebhookFailing, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_admission_certificate_expiry_timestamp_seconds{job="watchwright", namespace="ww", pod="a"}', values: 518400x60}
    alert_rule_test:
      - alertname: WatchwrightCertificateExpiring
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ww}
            exp_annotations: {summary: "The webhooks' certificate is missing or expires within a week."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_admission_certificate_expiry_timestamp_seconds{job="watchwright", namespace="ww", pod="a"}', values: 691200x60}
    alert_rule_test:
      - {alertname: WatchwrightCertificateExpiring, eval_time: 1h, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'watchwright_trainjobs{job="watchwright", namespace="ww", pod="a", state="Stalled"}', values: 1x60}
    alert_rule_test:
      - alertname: WatchwrightTrainJobsStalled
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: info, namespace: ww}
            exp_annotations: {summary: "Some TrainJobs are stuck. Their Stalled condition says why."}
  - interval: 1m
    input_series:
      - {series: 'watchwright_trainjobs{job="watchwright", namespace="ww", pod="a", state="Stalled"}', values: 0x60}
      - {series: 'watchwright_trainjobs{job="watchwright", namespace="ww", pod="a", state="Failed"}', values: 4x60}
    alert_rule_test:
      - {alertname: WatchwrightTrainJobsStalled, eval_time: 1h, exp_alerts: []}
