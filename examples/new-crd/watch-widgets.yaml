  # Appended to spec.yaml while Watchwright runs.
  - name: widgets
    apiVersion: example.com/v1
    kind: Widget
    optional: true # the log handler goes on while the CRD is missing
    handlers: [log]
