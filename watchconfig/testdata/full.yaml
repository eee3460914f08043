# Uses every field.
apiVersion: watchwright.dev/v1alpha1
kind: WatchSpec
watches:
  - name: pods
    apiVersion: v1
    kind: Pod
    labelSelector:
      matchLabels: {v: "1.10"}
      matchExpressions:
        - {key: tier, operator: In, values: [web, db]}
        - {key: app, operator: Exists}
        - {key: legacy, operator: DoesNotExist}
    fieldSelector: status.phase!=Failed
    namespaces: [a, b]
    fields: [status.phase, 'data["tls.crt"]']
    indexes: [status.phase]
    maxBytes: 64Mi
    owner:
      <<: &deployment {apiVersion: apps/v1, kind: Deployment}
      through:
        - {apiVersion: apps/v1, kind: ReplicaSet}
    backfill: {label: app}
    when: oldObject == null
    optional: true
    resync: 1h30m
    handlers: &both [log, notify]
  - name: secrets
    apiVersion: v1
    kind: Secret
    labelSelector: a = 1, !b
    annotationSelector: {matchLabels: {example.com/share: "yes"}}
    namespaceSelector: team=ml
    metadataOnly: true
    dropManagedFields: true
    owner: {<<: *deployment, annotation: example.com/owner}
  - <<: *deployment
    name: services
    apiVersion: v1
    kind: Service
    owner: {<<: [*deployment], label: app}
    handlers: *both
handlers:
  - name: notify
    type: hook
    workers: 4
    timeout: 30s
    confirm: e123456789
    config:
      url: http://notify.tools/sync
      text: é😀
      big: 9007199254740993
      list: [1.5, true, null]
